"""Mocks that refuse as real providers and servers do, in the words of their documentation or of public reports."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.envs.errors import BadInput
from rapoa.external import connect, track
from rapoa.external.lm.chat_server import Answer, completion, refusal
from rapoa.external.lm.sampling import checked_sampling, role_sampling
from rapoa.metrics import episode_return
from rapoa.optimizers import evaluate
from rapoa.optimizers.core.asking import Role
from rapoa.optimizers.core.events import Noted, listening
from rapoa.programs import SPA, SetupError
from rapoa.programs.runtime import terms
from rapoa.programs.runtime.secrets import redacted

from tests.fakes.scripted import scripted_answer

KEY = "sk-0123456789abcdef"
CEILINGS = {
    "max_tokens is too large: 32768. This model supports at most 16384 completion tokens.": 16384,
    "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]": 8192,
    "max_tokens: 32768 > 4096, which is the maximum allowed number of output tokens for claude-3-haiku-20240307": 4096,
    "`max_tokens` must be less than or equal to `8000`": 8000,
    "max_tokens (32768) exceeds model's maximum output tokens (2048) for model flash:4731": 2048,
    "max_tokens is out of range": 4096,
}
CROWDED_OUT = [  # the window is 8,192 tokens, and the prompt has 900
    "This model's maximum context length is 8192 tokens. However, you requested {all} tokens (900 in the messages, "
    "{limit} in the completion).",
    "This endpoint's maximum context length is 8192 tokens. However, you requested about {all} tokens.",
    "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length is 8192 tokens "
    "and your request has 900 input tokens ({limit} > 8192 - 900).",
    "input length and `max_tokens` exceed context limit: 900 + {limit} > 8192, decrease input length or `max_tokens`",
    "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 900 `inputs` tokens and {limit} `max_new_tokens`",
]
TOO_LONG = [
    refusal(400, "This model's maximum context length is 4096 tokens. However, you requested 41768 tokens "
                 "(9000 in the messages, 32768 in the completion)."),
    refusal(400, "Input length (9000) exceeds model's maximum context length (4096)."),
    refusal(400, "max_tokens must be at least 1, got -12."),
    Answer(200, {"error": "Trying to keep the first 9000 tokens when context overflows."}),
    Answer(400, {"error": "The number of tokens to keep is greater than the context length."}),
    refusal(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    refusal(400, "The input token count (9000) exceeds the maximum number of tokens allowed (4096)."),
    Answer(400, {"error": "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)"}),
    Answer(400, {"error": "Reached context length of 4096 tokens with model (arch: qwen3vlmoe)"}),
    Answer(400, {"error": "Context size has been exceeded."}),
    Answer(200, {"error": "Input length 6491 exceeds context length 1500"}),
    Answer(200, completion("", tokens=(9000, 0)).body | {"stats": {}}),
    Answer(500, {"error": {"message": "too long", "type": "exceed_context_size_error"}}),
]  # fmt: skip
FILTERED = [
    refusal(400, "The response was filtered due to the prompt triggering Azure OpenAI's policy.", "content_filter"),
    refusal(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    refusal(400, "Output blocked by content filtering policy"),
    refusal(403, "maker/model requires moderation. Your input was flagged for violence."),
    completion(None, "content_filter"),
    Answer(200, {"choices": [{"finish_reason": "content_filter"}]}),
]


class Question(dspy.Signature):
    evidence: str = dspy.InputField()
    advice: str = dspy.OutputField()


@pytest.fixture(autouse=True)
def unlearned(monkeypatch):
    monkeypatch.setattr(terms, "_learned", {})
    monkeypatch.setattr("rapoa.external.lm.models._pause", lambda _: None)
    monkeypatch.setattr("rapoa.optimizers.core.asking.load", lambda _: "Advise.")
    terms._announce.cache_clear()


@pytest.fixture
def hosted(monkeypatch):
    """`hosted(model, server)` points the model's provider at a mock."""

    def point(model, server, **settings):
        provider = model.partition("/")[0].upper()
        for name in ("API_BASE", "BASE_URL"):
            monkeypatch.setenv(f"{provider}_{name}", server.url.removesuffix("/v1" * (provider == "ANTHROPIC")))
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        return connect(model, **settings)

    return point


def limit_of(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def ask(lm, given=False):
    """The analyzer's advice, and the notes on the way."""
    notes = []
    with dspy.context(lm=None if given else lm), listening(lambda e: isinstance(e, Noted) and notes.append(e.text)):
        role = Role("analyzer", Question, "any", lm if given else None, 32768)
        return role(lambda share: {"evidence": "x" * int(4096 * share)}).advice, notes


def play(lm, steps=1, **options):
    with dspy.context(lm=lm):
        return evaluate(SPA(max_steps=steps), episodes("babyai/putnext", [3]), episode_return, **options)


def reasoning_model(body):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return refusal(400, message, "unsupported_parameter")
    if body.get("temperature", 1) != 1:
        return refusal(400, "Unsupported value: 'temperature'. Only the default (1) value is supported.")
    return scripted_answer(body) if limit_of(body) > 2000 else completion(None, "length")


@pytest.mark.parametrize("way", ["server", "hosted", "plain"])
def test_our_defaults_yield_to_a_reasoning_model(serve, hosted, caplog, way):
    server = serve(reasoning_model)
    lm = {
        "server": lambda: connect(api_base=server.url),
        "hosted": lambda: hosted("openai/gpt-5.6", server),
        "plain": lambda: dspy.LM("openai/gpt-5.6", api_base=server.url, api_key=KEY, model_type="chat"),
    }[way]()
    result = play(lm, 3)
    assert not any(step.parse_failed for step in result.rollouts[0].trajectory.steps)
    assert len(server.bodies) <= 6 + 2 and caplog.text.count("only its own temperature") == 1


@pytest.mark.parametrize(("model", "refused"), [("deployment", 2), ("openai/gpt-5.6", 1)])
def test_replies_at_the_models_own_temperature_are_journalled_but_never_shared(serve, model, refused):
    def answer(body):
        return completion("PLAN: x\nACTION: drop") if reasoning_model(body).status == 200 else reasoning_model(body)

    server = serve(answer, [model])
    for asked in (refused + 8, 0):  # the agent stays where it is, so its descriptor's question repeats
        server.bodies.clear()
        terms._learned.clear()
        with dspy.context(lm=connect(api_base=server.url)), track("run"):
            SPA(max_steps=4)(env="babyai/goto", seed=3)
        assert len(server.bodies) == asked


def test_a_temperature_that_the_user_gave_is_never_dropped(serve):
    with pytest.raises(SetupError, match=r"refuses temperature = 0\.3\. Remove"):
        play(connect(api_base=serve(reasoning_model).url, temperature=0.3))


def test_a_reasoning_model_takes_a_limit_that_dspy_would_refuse(serve, hosted):
    server = serve(reasoning_model)
    play(hosted("openai/gpt-5.6", server, temperature=1, max_tokens=4096))
    assert [limit_of(body) for body in server.bodies] == [4096, 4096]


@pytest.mark.parametrize(
    "settings", [{"reasoning_effort": "high"}, {"thinking": {"type": "enabled", "budget_tokens": 20000}}]
)
def test_anthropics_thinking_fits_within_the_limit(serve, hosted, settings):
    def anthropic(body):
        if body.get("temperature", 1) != 1:
            return refusal(400, "`temperature` may only be set to 1 when thinking is enabled.")
        content, usage = [{"type": "text", "text": "Seen."}], {"input_tokens": 9, "output_tokens": 9}
        return Answer(200, {"id": "x", "model": "m", "content": content, "stop_reason": "end_turn", "usage": usage})

    server = serve(anthropic, path="/v1/messages")
    assert play(hosted("anthropic/claude-sonnet-4-5", server, **settings)).usage.calls == 2
    assert all(body["max_tokens"] >= body["thinking"]["budget_tokens"] + 512 for body in server.bodies)


def test_litellm_reads_its_tables_from_disk():
    from litellm import anthropic_beta_headers_manager, model_cost

    assert 'LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"' in Path(anthropic_beta_headers_manager.__file__).read_text()
    assert os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] == "True"
    assert terms.listed("openai/gpt-4o-mini")["max_output_tokens"] == model_cost["gpt-4o-mini"]["max_output_tokens"]


def test_a_listed_limit_needs_no_refusal(serve, hosted):
    server = serve(lambda _: completion("Go."))
    assert ask(hosted("openai/gpt-4o-mini", server)) == ("Go.", [])
    assert [limit_of(body) for body in server.bodies] == [16384]


@pytest.mark.parametrize(("words", "ceiling"), CEILINGS.items())
def test_a_refused_limit_is_lowered_once_and_the_evidence_stays_whole(serve, words, ceiling):
    server = serve(lambda body: refusal(400, words) if limit_of(body) > ceiling else completion("Go."))
    lm = connect(api_base=server.url)
    assert ask(lm) == ("Go.", [])
    server.bodies.clear()
    assert ask(lm) == ("Go.", []) and [limit_of(body) for body in server.bodies] == [ceiling]


@pytest.mark.parametrize(("words", "model"), [*((each, None) for each in CROWDED_OUT), (CROWDED_OUT[1], "openrouter")])
def test_a_limit_that_the_context_cannot_hold_is_lowered_and_the_evidence_stays_whole(serve, hosted, words, model):
    def answer(body):
        limit = limit_of(body)
        return refusal(400, words.format(limit=limit, all=limit + 900)) if limit > 7292 else completion("Go.")

    server = serve(answer)
    assert ask(hosted("openrouter/maker/model", server) if model else connect(api_base=server.url)) == ("Go.", [])
    assert [limit_of(body) for body in server.bodies] == [32768, 7292]


@pytest.mark.parametrize(
    ("overflow", "model"), [*((each, None) for each in TOO_LONG), *((TOO_LONG[n], "lm_studio") for n in (3, 4, 9))]
)
def test_a_long_prompt_is_halved_and_never_resent(serve, hosted, overflow, model):
    server = serve(lambda body: overflow if len(str(body)) > 3000 else completion("Go."))
    advice, notes = ask(hosted("lm_studio/model", server) if model else connect(api_base=server.url))
    assert advice == "Go." and "cut to 50%" in notes[0] and len(server.bodies) == 2


def test_a_model_that_cannot_see_is_asked_without_the_images(serve, monkeypatch):
    monkeypatch.setattr("rapoa.optimizers.core.asking.illustrated", lambda _: {"evidence": "a picture"})
    server = serve(lambda body: refusal(400, "No images, please.") if "picture" in str(body) else completion("Go."))
    assert ask(connect(api_base=server.url)) == ("Go.", []) and len(server.bodies) == 2


def test_a_question_that_never_fits_gets_an_empty_reply(serve):
    advice, (note,) = ask(connect(api_base=serve(lambda _: TOO_LONG[1]).url))
    assert advice == "" and "larger context" in note


@pytest.mark.parametrize(
    ("answer", "model"), [*((each, None) for each in FILTERED), (FILTERED[0], "openai"), (FILTERED[4], "openai")]
)
def test_a_filtered_question_gets_an_empty_reply(serve, hosted, answer, model):
    server = serve(lambda _: answer)
    advice, (note,) = ask(hosted("openai/gpt-4.1", server) if model else connect(api_base=server.url))
    assert advice == "" and "content filter" in note and len(server.bodies) == 1


@pytest.mark.parametrize(
    "fault",
    [
        completion("", "error"),
        Answer(200, {"choices": [completion("").body["choices"][0] | {"error": {"code": 502, "message": "Lost"}}]}),
        Answer(200, {"error": {"code": 502, "message": "Provider returned error"}}),
        Answer(200, {"error": "upstream connect error"}),
        Answer(200, {"choices": []}),
        refusal(500, "Context size has been exceeded."),
    ],
)
def test_a_gateways_failure_is_retried_through_litellm_too(serve, hosted, fault):
    server = serve(lambda _: fault if len(server.bodies) == 1 else completion("Go."))
    assert ask(hosted("openrouter/maker/model", server)) == ("Go.", []) and server.bodies[0] == server.bodies[1]


def test_the_programs_limits_do_not_reach_the_analyzer_but_its_own_do(serve):
    server = serve(lambda _: completion("Go."))
    lm = connect(api_base=server.url, max_tokens=64, stop="\n")
    ask(lm), ask(lm, given=True)
    assert [(body["max_tokens"], body.get("stop")) for body in server.bodies] == [(32768, None), (64, ["\n"])]
    common = {"max_tokens": 64, "top_p": 0.5}
    assert role_sampling(common, {}, helper=True) == {"top_p": 0.5}
    assert role_sampling(common, {"max_completion_tokens": 9}, False) == {"top_p": 0.5, "max_completion_tokens": 9}


@pytest.mark.parametrize("model", [None, "lm_studio/gpt-oss-20b", "hosted_vllm/qwen"])
def test_a_servers_own_settings_reach_it(serve, hosted, model):
    server = serve()
    settings = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "low", "min_p": 0.1}
    play(hosted(model, server, **settings) if model else connect(api_base=server.url, **settings))
    assert settings.items() <= server.bodies[0].items()


@pytest.mark.parametrize("settings", [{"reasoning_effort": "huge"}, {"temperature": "warm"}])
def test_settings_that_cannot_be_sent_are_refused_before_any_call(serve, settings):
    with pytest.raises(BadInput, match="cannot be sent"):
        connect(api_base=serve().url, **settings)


@pytest.mark.parametrize(
    "sampling",
    [
        {"extra_headers": {"X-Gateway": KEY}},
        {"extra_body": {"provider": [{"apiKey": KEY}]}},
        {"azure_ad_token": KEY},
        {"aws_secret_access_key": KEY},
        {"extra_body": {"Authorization": f"Bearer {KEY}"}},
        {"base_url": f"https://me:{KEY}@host/v1"},
        {"extra_body": {"callback": f"https://host/?token={KEY}"}},
    ],
)
def test_sampling_holds_no_secret_at_any_depth(sampling):
    with pytest.raises(BadInput, match="saved with the run") as caught:
        checked_sampling(sampling)
    assert KEY not in str(caught.value)


def test_settings_that_only_sound_secret_are_kept():
    given = {"prompt_cache_key": "a", "stop_token_ids": [1], "extra_body": {"eos_token": "</s>"}, "Top-P": "1e-1"}
    assert list(checked_sampling(given).values()) == ["a", [1], {"eos_token": "</s>"}, 0.1]


@pytest.mark.parametrize("form", ["me:{}@host:8000/v1", "http://me:a/{}@host", "host/v1?key={}", "http://{}@host"])
def test_a_secret_in_an_address_is_never_quoted(form):
    with pytest.raises(BadInput) as caught:
        connect(api_base=form.format(KEY))
    assert KEY not in str(caught.value) and KEY not in redacted(f"Cannot open '{form.format(KEY)}'.")


def test_a_stores_password_is_hidden_even_when_quoted_alone(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:pass%40word1@host/db")
    assert redacted("pass@word1 failed at http://host:5000/a") == "[key] failed at http://host:5000/a"


@pytest.mark.parametrize("way", ["keyword", "variable", "hosted"])
def test_headers_are_sent_and_hidden_when_a_server_quotes_them(serve, hosted, monkeypatch, way):
    server, headers = serve(lambda _: refusal(400, "Bad token gateway-0123456789")), {"X-Gate": "gateway-0123456789"}
    monkeypatch.setenv("RAPOA_API_HEADERS", json.dumps(headers if way == "variable" else {}))
    settings = {} if way == "variable" else {"extra_headers": headers}
    lm = hosted("openai/gpt-4.1", server, **settings) if way == "hosted" else connect(api_base=server.url, **settings)
    with pytest.raises(SetupError, match=r"Bad token \[key\]"):
        play(lm)
    assert server.heard["X-Gate"] == headers["X-Gate"]


def answered(body):
    """For DSPy's own adapter; in pieces, if the request asks for that."""
    pieces = ["<answer>\n", "It is", " blue today.", "\n</answer>"]
    if not body.get("stream"):
        return completion("".join(pieces))
    choices = [{"delta": {"content": piece}} for piece in pieces] + [{"delta": {}, "finish_reason": "stop"}]
    chunks = [{"id": "x", "model": "m", "choices": [{"index": 0} | choice]} for choice in choices]
    events = "".join(f"data: {each}\n\n" for each in (*map(json.dumps, chunks), "[DONE]"))
    return Answer(200, events.encode(), {"Content-Type": "text/event-stream"})


@pytest.mark.parametrize("way", ["server", "whole", "hosted"])
def test_a_program_is_awaited_and_streamed(serve, hosted, way):
    server = serve(lambda body: answered(body | {"stream": False} if way == "whole" else body))
    program = dspy.Predict("question -> answer")
    program.lm = hosted("openai/gpt-4.1", server) if way == "hosted" else connect(api_base=server.url)

    async def heard(awaited):
        listeners = [dspy.streaming.StreamListener("answer")]
        streamed = dspy.streamify(program, stream_listeners=listeners, is_async_program=awaited)
        return [each async for each in streamed(question="Sky?")]

    assert asyncio.run(program.acall(question="Sky?")).answer == "It is blue today."
    for awaited in (False, True):
        *pieces, last = asyncio.run(heard(awaited))
        assert len(pieces) > 1 and "".join(each.chunk for each in pieces).strip() == last.answer == "It is blue today."


@pytest.mark.parametrize("way", ["server", "hosted"])
def test_a_program_is_saved_whole_with_no_key_and_loaded_with_the_environments(serve, monkeypatch, way):
    server, program = serve(answered, key=KEY), dspy.Predict("question -> answer")
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    model, address = ("openai/gpt-4.1", None) if way == "hosted" else (None, server.url)
    program.lm = connect(model, address, api_key=KEY, extra_headers={"X-Gate": KEY}, top_p=0.5)
    program(question="A private question?")
    program.save("saved", save_program=True)
    stored = Path("saved/program.pkl").read_bytes()
    assert KEY.encode() not in stored and b"A private" not in stored
    monkeypatch.setenv("OPENAI_API_KEY" if way == "hosted" else "RAPOA_API_KEY", KEY)
    assert dspy.load("saved", allow_pickle=True)(question="Sky?").answer == "It is blue today."
    assert server.bodies[-1]["top_p"] == 0.5


@pytest.mark.slow
def test_mlflow_logs_a_program_with_the_configured_model_and_no_key(serve):
    server = serve(answered, key=KEY)
    script = f"""
import dspy, mlflow, os
from rapoa.external import connect
dspy.configure(lm=connect(api_base={server.url!r}, api_key={KEY!r}))
logged = mlflow.dspy.log_model(dspy.Predict("question -> answer"), name="program", pip_requirements=[])
dspy.configure(lm=None)
os.environ["RAPOA_API_KEY"] = {KEY!r}
print(mlflow.pyfunc.load_model(logged.model_uri).predict({{"question": "Sky?"}}))
"""
    assert "It is blue today." in subprocess.check_output([sys.executable, "-c", script], text=True)
    stored = b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert server.url.encode() in stored and KEY.encode() not in stored
