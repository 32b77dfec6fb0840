import json
import math
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import dspy
import pytest
from PIL import Image, ImageDraw, ImageFont
from rapoa.external import connect
from rapoa.external.lm.chat_server import completion, refusal
from rapoa.programs import Outage, SetupError, Workflow, load_workflow
from rapoa.programs.runtime.context import using
from rapoa.programs.workflows import WORKFLOWS, steps, tools
from rapoa.programs.workflows.configuration import HEADS, ignored
from rapoa.programs.workflows.tools import ToolError, calculate, read_image, run_python, search

ROLES = {"You work": "reasoner", "You check": "verifier", "You answer": "answerer", "You sort": "router"}
ROLES |= {"You split": "splitter", "You plan": "planner"}
R, V, A = "reasoner", "verifier", "answerer"


@pytest.fixture
def ask(serve):
    """Runs a workflow, and gives its prediction with each request's role and body."""

    def run(program, **replies):
        def role(body):
            return next(name for start, name in ROLES.items() if body["messages"][0]["content"].startswith(start))

        def answer(body):
            reply = replies.get(role(body), f"text {len(server.bodies)}")
            return completion(reply(body) if callable(reply) else reply, tokens=(10, 3))

        server = serve(answer)
        with dspy.context(lm=connect(api_base=server.url)):
            prediction = program(question="What is it?")
        return prediction, [(role(body), body) for body in server.bodies]

    return run


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("direct", [(A, 512)]),
        ("Reason+Ans", [(R, 1024), (A, 512)]),
        ("verify", [(R, 1024), (V, 512), (A, 512)]),
        ("routing", [("router", 341), (R, 512), (A, 512)]),
        ("sectioning", [("splitter", 341), (R, 341), (R, 341), (A, 512)]),
        ("voting", [(A, 170)] * 3 + [(A, 512)]),
        ("orchestrator", [("planner", 341), (R, 341), (R, 341), (A, 512)]),
        ("evaluator", [(R, 341), (V, 170)] * 3 + [(A, 512)]),
        ("autonomous", [(R, 204)] * 3 + [(A, 512)]),
    ],
)
def test_each_workflow_makes_its_calls_within_its_budgets_and_measures_them(ask, name, calls):
    prediction, asked = ask(Workflow(name))
    assert [(role, body["max_tokens"]) for role, body in asked] == calls
    assert (prediction.calls, prediction.tokens, prediction.answer) == (
        len(calls),
        13 * len(calls),
        f"text {len(calls)}",
    )
    assert len(calls) == 1 or "text " in asked[-1][1]["messages"][-1]["content"]


def test_a_head_is_masked_exactly_if_its_workflow_ignores_it(model):
    def requests(name, **heads):
        seen = []
        with using(scope=None), pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "rapoa.programs.workflows.steps.Attempt.step", lambda _, *a: seen.append(a[:3]) or "multi-step"
            )
            Workflow(name, **{"tools": 1, "second_tools": 4} | heads)(question="Why?")
        return seen

    total = 0
    for index, name in enumerate(WORKFLOWS):
        idle = {head for head in list(HEADS)[1:] if requests(name, **{head: 0}) == requests(name)}
        assert idle == set(ignored(index))
        total += math.prod(size for head, size in list(HEADS.items())[1:] if head not in idle)
    assert total == 27_888


def test_revisions_get_the_critique_and_only_an_explicit_verdict_approves(ask):
    _, asked = ask(Workflow("evaluator"), verifier="It is incorrect; I cannot accept it. Verdict: revise")
    assert len(asked) == 7 and "incorrect" in asked[2][1]["messages"][-1]["content"]
    assert len(ask(Workflow("evaluator"), verifier="**Verdict:** Accept")[1]) == 5


def test_votes_are_sampled_apart_and_workers_get_their_own_subtasks(ask):
    votes = [body for _, body in ask(Workflow("voting"))[1][:3]]
    assert len(votes) == 3 and all(body["temperature"] > 0 for body in votes)
    first, second = (
        body["messages"][-1]["content"] for _, body in ask(Workflow("sectioning"), splitter="1. Cats\n2) Dogs")[1][1:3]
    )
    assert ("Cats" in first, "Dogs" in first, "Cats" in second, "Dogs" in second) == (True, False, False, True)


def test_the_agent_that_asks_reads_the_result_and_only_offered_tools_that_work_count(ask):
    def reply(body):
        turn = len(body["messages"]) // 2
        requests = ["<python>\nfor n in (1, 2):\n    print(n * 21)\n</python> It is 7.", "<python>1/0</python>"]
        return requests[turn - 1] if turn < 3 else "<calculator>1+1</calculator> Final Answer: 42"

    prediction, asked = ask(Workflow("direct", tools=4 | 2, atoms=((), (), ("Be kind.",))), answerer=reply)
    assert (prediction.calls, prediction.tools_used, prediction.tools_offered) == (3, 1, 1)
    assert asked[1][1]["messages"][-1]["content"] == "<result>21\n42</result>" and "It is 7" not in prediction.answer
    assert "Be kind." in asked[0][1]["messages"][0]["content"] and "<search>" not in str(asked)


def test_the_calculator_is_exact():
    whole = ("3**40", "7**30 % 10", "123456789**3", "2**64 - 1", "-(2 + 3) * 4", "10**30 // 7", "0", "100")
    cases = {text: str(eval(text)) for text in whole} | {"2^10": "1024", "1/3": "0.3333", "sqrt(2)": "1.4142"}
    cases |= {"1/300000": "0.000003333", "0.1 + 0.2 - 0.3": "0", "2**-100": "7.889e-31", "round(2.675, 2)": "2.68"}
    cases |= {"3**40 / 3": str(3**39), "sqrt(3**80)": str(3**40), "exp(50)": "5.184705528587e+21", "gcd(12, 18)": "6"}
    cases |= {"1000 * (1 + 0.05/365)**3650": "1648.6648", "1.5 * 10**20 + 1": "150000000000000000001"}
    assert {text: calculate(text) for text in cases} == cases


def test_the_calculator_rejects_what_it_does_not_support():
    texts = ("1,000 + 2", "5 apples", "$5", "'a' * 9", "9**9**9", "1/0", "x", "(1).real", "", "1" + "+1" * 999)
    for text in (*texts, "exp(50) % 10", "(-8)**0.5", "0.5**10**9", "1e999", "round(1, 10**9)", "1 << 9", "True"):
        with pytest.raises(ToolError):
            calculate(text)


@pytest.mark.parametrize(
    ("given", "needed", "sent", "answer"),
    [
        (8000, 600, [8000, 8000], "7"),
        (None, 3000, [1024, 8192, 8192], "7"),
        (1500, 1200, [1024, 1500, 1500], "7"),
        (300, 600, [300, 300], ""),
    ],
)
def test_a_model_that_thinks_first_gets_room_or_the_user_is_told(serve, monkeypatch, given, needed, sent, answer):
    monkeypatch.setattr(steps, "_warn", (warnings := []).append)
    server = serve(lambda body: completion("7") if body["max_tokens"] >= needed else completion(None, "length"))
    with dspy.context(lm=connect(api_base=server.url, **({"max_tokens": given} if given else {}))):
        assert Workflow("reason")(question="3 + 4?").answer == answer
    assert [body["max_tokens"] for body in server.bodies] == sent
    assert any("max_tokens above" in each for each in warnings) == (given != 8000)


def test_python_has_no_secrets_files_or_network_and_is_stopped_from_any_thread(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "hunter2")
    monkeypatch.setattr(tools, "SECONDS", 0.3)
    Path("secret.txt").write_text("hunter2")
    codes = [f"print(open({str(Path('secret.txt').resolve())!r}).read())", "import os\nprint(os.environ['SOME_KEY'])"]
    codes += ["import socket", "import subprocess", "while True: pass", "x = 'a' * 10**10"]

    def refusal(code):
        with pytest.raises(ToolError) as caught:
            run_python(code)
        return str(caught.value)

    with ThreadPoolExecutor(3) as pool:
        assert "hunter2" not in "".join(pool.map(refusal, codes))
    assert run_python("import math\nmath.factorial(5)") == "120" and len(run_python("print('a' * 10**6)")) == 4000


def test_search_gives_five_results_and_a_failure_is_an_outage():
    queries = []

    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            queries.append(parse_qs(urlparse(self.path).query)["q"][0])
            self.send_response(200)
            self.end_headers()
            found = [{"title": f"T{n}", "url": "u", "content": "c"} for n in range(9)]
            self.wfile.write(b"<html>" if queries[-1] == "broken" else json.dumps({"results": found}).encode())

    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/search"
        assert len(search("a&b=c " * 99, url).splitlines()) == 5 and queries == [("a&b=c " * 99)[:200]]
        with pytest.raises(Outage):
            search("broken", url)
        server.shutdown()


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs Tesseract")
def test_ocr_reads_the_attachment_and_nothing_else():
    image = Image.new("RGB", (420, 90), "white")
    ImageDraw.Draw(image).text((10, 20), "Total 4817", "black", ImageFont.load_default(44))
    image.save("bill.png")
    image.save("other.png")
    assert read_image("bill.png", "bill.png") == "Total 4817"
    with pytest.raises(ToolError, match="only file"):
        read_image("other.png", "bill.png")


def test_a_fixed_workflow_is_saved_and_loaded():
    Workflow("verify", tools=1, atoms=(("A.",), (), ())).save("fixed.json")
    assert (
        load_workflow("fixed.json").configuration == Workflow("verify", tools=1, atoms=(("A.",), (), ())).configuration
    )


def test_a_program_saved_with_its_own_search_server_never_turns_to_public_ones():
    Workflow(available=tools.Tools(names=["search"], search_url="http://127.0.0.1:9/search")).save("own.json")
    assert "127.0.0.1" not in Path("own.json").read_text()
    with pytest.raises(SetupError, match="search_url"):
        load_workflow("own.json").tools.use("search", "a private question", None)


def test_a_reply_ends_with_its_request_for_a_tool(ask):
    def reply(body):
        whole = "<calculator>6 * 7</calculator> That is 41." if len(body["messages"]) == 2 else "Final Answer: 42"
        return whole.partition(body["stop"][0])[0]

    prediction, asked = ask(Workflow(tools=1), answerer=reply)
    assert prediction.answer == "<calculator>6 * 7</calculator>\n<result>42</result>\nFinal Answer: 42"
    assert asked[0][1]["stop"] == ["</calculator>"] and "stop" not in ask(Workflow())[1][0][1]


@pytest.mark.parametrize(
    "balks",
    [refusal(400, "Unsupported parameter: 'stop' is not supported with this model."), completion("<think>I ask <calc")],
)
def test_a_model_that_refuses_stop_strings_or_meets_one_in_its_thoughts_still_uses_tools(serve, balks):
    def answer(body):
        first = len(body["messages"]) == 2
        return balks if body.get("stop") else completion("<calculator>6 * 7</calculator> 41" if first else "So 42")

    with dspy.context(lm=connect(api_base=serve(answer).url)):
        prediction = Workflow(tools=1)(question="What is it?")
    assert prediction.tools_used == 1 and prediction.answer.endswith("<result>42</result>\nSo 42")


def test_a_request_that_was_cut_off_is_not_run(serve):
    with dspy.context(lm=connect(api_base=serve(lambda _: completion("<calculator>6 * 7", "length")).url)):
        assert Workflow(tools=1)(question="What is it?").tools_used == 0
