import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from rapoa.external.lm.chat_server import completion, refusal

from tests.fakes.scripted import scripted_answer

SMALL = ("--set", "max_steps=6", "--seeds", "500-502", "--out", "run")
KEY = "sk-test-0123456789abcdef"


def test_optimize_then_evaluate_the_saved_program(rapoa, serve):
    server = serve()
    status, result, errors = rapoa(
        "optimize", "smoke", "--api-base", server.url, *SMALL, "--set", "threshold=-inf", "--json"
    )
    assert status == 0 and result["accepted"] == result["candidates"] == 2 and "edit 1" in errors
    assert result["usage"]["calls"] == len(server.bodies)
    assert [episode["seed"] for episode in result["before"]["episodes"]] == [500, 501, 502]
    status, again, _ = rapoa(
        "evaluate",
        "--program",
        result["program"],
        "--api-base",
        server.url,
        "--seeds",
        "500-502",
        "--gif",
        "gifs",
        "--json",
    )
    assert status == 0 and again["episodes"] == result["after"]["episodes"]
    assert Image.open("gifs/seed-501.gif").n_frames == again["episodes"][1]["steps"] + 1


def test_the_summary_says_when_no_gain_was_shown_and_model_text_stays_text(rapoa, hostile):
    server = ("--api-base", hostile.url, "--model", "scripted")
    status, output, errors = rapoa("optimize", "smoke", *server, *SMALL, "--set", "threshold=-inf")
    assert status == 0 and "[/bold]" in output and "\x1b" not in output + errors
    assert all(text in output for text in ("+++", "random play", "No gain was shown", "95% interval"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "babyai/fly"], "babyai/goto"),
        (["--cycels", "3"], "--cycels"),
        (["--cycles", "many"], "cycles"),
        (["--agent", "react"], "robust-cot"),
        (["--set", "treshold=1"], "nearest is 'threshold'"),
        (["--set", "train_seeds=490-505"], "overlap"),
        (["--set", "modules=critic"], "descriptor, actor"),
        (["--set", "sampling={api_key: x}"], "RAPOA_API_KEY"),
        (["--seeds", "1-999999999999"], "100,000"),
        (["--model", "gpt-oss"], "scripted"),
        (["--program", "broken.json"], "broken.json"),
        (["--program", "absent.json"], "absent.json"),
        (["--max-cost", "1"], "price"),
        (["quickstrat"], "quickstart"),
        (["broken.json"], "not valid YAML"),
    ],
)
def test_bad_input_gets_one_message_before_any_call(rapoa, serve, words, message):
    Path("broken.json").write_text('{"actor": [')
    server = serve()
    status, output, errors = rapoa("optimize", *words, "--api-base", server.url)
    assert (status, output, server.bodies) == (2, "", []) and message in errors and errors.count("\n") == 1


def test_an_unreachable_server_is_bad_input(rapoa):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, errors = rapoa("evaluate", "--api-base", f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert status == 2 and "Start the server" in errors


def test_a_mistake_can_be_corrected_in_the_same_folder(rapoa, serve):
    words = ("optimize", "smoke", "--api-base", serve().url, *SMALL)
    assert rapoa(*words, "--set", "modules=critic")[0] == 2
    assert rapoa(*words, "--set", "modules=actor")[0] == 0


def test_an_outage_exits_with_3_and_the_same_command_resumes(rapoa, serve):
    server = serve(lambda body: refusal(503, "down") if 40 < len(server.bodies) < limit else scripted_answer(body))
    words, limit = ("optimize", "smoke", "--api-base", server.url, *SMALL, "--patience", "0", "--json"), 10**9
    status, output, errors = rapoa(*words)
    assert (status, output) == (3, "") and "--out run" in errors
    limit = 0
    assert rapoa(*words)[0] == 0
    assert rapoa(*words, "--workers", "2")[1]["usage"]["calls"] == 0
    for change, name in ((("--set", "threshold=0.5"), "threshold"), (("--cycles", "1"), "cycles")):
        status, _, errors = rapoa(*words, *change)
        assert status == 2 and name in errors
    assert rapoa(*words, "--cycles", "3")[1]["usage"]["calls"] > 0


def test_a_cap_counts_what_the_folder_has_spent(rapoa, serve):
    server = serve()
    words = ("evaluate", "--env", "babyai/putnext", "--api-base", server.url, *SMALL)
    for cap in (4000, 4000, 7000):
        status, _, errors = rapoa(*words, "--max-tokens", cap)
        assert status == 3 and "higher cap" in errors
        assert cap - 2500 < sum(scripted_answer(body).body["usage"]["total_tokens"] for body in server.bodies) <= cap
    assert rapoa(*words, "--max-tokens", 10**6)[0] == 0 and len(server.bodies) == 36


@pytest.mark.parametrize("job", [("optimize", "smoke"), ("optimize", "--max-episodes", "30"), ("evaluate",)])
def test_a_dry_run_spends_nothing_and_is_not_exceeded(rapoa, serve, job):
    server = serve()
    words = (
        *job,
        "--api-base",
        server.url,
        "--model",
        "scripted",
        *SMALL,
        "--set",
        "prices={scripted: [1, 2]}",
        "--json",
    )
    _, estimate, _ = rapoa(*words, "--dry-run")
    assert not server.bodies and not Path("run").exists()
    assert estimate["cost"] == pytest.approx(
        (estimate["prompt_tokens"] + 2 * estimate["completion_tokens"]) / 1e6, 1e-3
    )
    usage = rapoa(*words)[1]["usage"]
    assert (
        estimate["calls"] / 5 < usage["calls"] <= estimate["calls"]
        and usage["prompt_tokens"] <= estimate["prompt_tokens"]
    )


def test_check_finds_a_server_that_cuts_prompts(rapoa, serve):
    def cutting(body):
        return completion("north", tokens=(min(2048, len(str(body)) // 4), 1))

    assert rapoa("check", "--api-base", serve().url)[0] == 0
    status, _, errors = rapoa(
        "check", "--api-base", serve().url, "--set", f"roles={{mutator: {{api_base: '{serve(cutting).url}'}}}}"
    )
    assert status == 2 and "cuts prompts silently" in errors


def test_no_key_reaches_a_file_mlflow_or_a_message(rapoa, serve, store, caplog):
    server = serve(
        lambda body: refusal(500, f"bad \x1b[2J{KEY}") if len(server.bodies) == 5 else scripted_answer(body), key=KEY
    )
    assert rapoa("evaluate", "--api-base", server.url)[0] == 2
    Path(".env").write_text(f"RAPOA_API_KEY={KEY}")
    good = rapoa("optimize", "smoke", "--api-base", server.url, *SMALL)
    bad = rapoa("evaluate", "--api-base", serve(lambda _: refusal(401, f"Incorrect key {KEY}")).url)
    assert (good[0], bad[0]) == (0, 2) and "[key]" in bad[2] and "[key]" in caplog.text
    assert KEY not in f"{good} {bad} {caplog.text}" and "\x1b" not in "".join(caplog.messages)
    files = [*Path("run").rglob("*"), *Path(store.removeprefix("sqlite:///")).parent.rglob("*")]
    assert not [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()]


def test_a_local_run_connects_only_to_its_server(serve):
    server = serve()
    watch = (
        "import sys, json, atexit; seen = set(); atexit.register(lambda: print(json.dumps(sorted(seen))));"
        "sys.addaudithook(lambda e, a: seen.add(str(a[1] if e == 'socket.connect' else a[:2]))"
        " if e in ('socket.connect', 'socket.getaddrinfo') else None);"
        "from rapoa.experiments.cli.main import main; main()"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "CI", "LITELLM", "MLFLOW_DIS"))}
    words = [sys.executable, "-c", watch, "optimize", "smoke", "--api-base", server.url, *SMALL]
    output = subprocess.run(words, capture_output=True, text=True, check=True, env=environment).stdout
    assert json.loads(output.splitlines()[-1]) == [str(server.server_address)]


def test_help_imports_no_heavy_library():
    code = "import sys, rapoa.experiments.cli.main; print({'dspy', 'numpy', 'mlflow', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
