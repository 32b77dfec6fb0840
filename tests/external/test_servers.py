import itertools
import threading
import time
from pathlib import Path

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.external import connect, track
from rapoa.external.lm.chat_server import Answer, completion, refusal
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, evaluate
from rapoa.optimizers.core.failing import TooManyErrors
from rapoa.programs import SPA, Outage, SetupError

from tests.fakes.scripted import scripted_answer

GOTO = "babyai/goto"
PASSING = {
    "no choices": Answer(200, {"choices": None}),
    "gateway 429": Answer(200, {"error": {"code": 429, "message": "Provider returned error", "metadata": {"raw": ""}}}),
    "429": Answer(429, {"error": {"message": "slow down"}}, {"Retry-After": "0"}),
    "harmony": refusal(500, "unexpected tokens remaining in message header"),
    "dropped": None,
    "full cache": refusal(500, "Context size has been exceeded."),
    "failed choice": Answer(
        200, {"choices": [{"message": {"content": ""}, "error": {"code": 502, "message": "Lost"}}]}
    ),
    "failed finish": completion("PLAN: x", "error"),
    "unread": completion("", tokens=(0, 0)),
    "gateway text": Answer(200, {"error": "upstream connect error"}),
}
FATAL = {
    "Unexpected endpoint": Answer(200, {"error": "Unexpected endpoint or method. (POST /chat/completions)"}),
    "response_format": Answer(400, {"error": "'response_format.type' must be 'json_schema' or 'text'"}),
    "No credits": Answer(200, {"error": {"code": 402, "message": "No credits"}}),
    "quota": refusal(429, "Out of quota", "insufficient_quota"),
}


def play(lm, seeds=(3,), steps=1, **options):
    with dspy.context(lm=lm):
        return evaluate(SPA(max_steps=steps), episodes("babyai/putnext", seeds), episode_return, **options)


def first(answer, times=1):
    """Answers so at first, and like the scripted model afterwards."""
    count = itertools.count()
    return lambda body: answer if next(count) < times else scripted_answer(body)


@pytest.fixture
def waits(monkeypatch):
    """The retries' pauses pass at once."""
    from rapoa.external.lm import models

    pauses = []
    monkeypatch.setattr(models, "_pause", lambda seconds: pauses.append(seconds))
    return pauses


def test_the_served_id_the_seed_and_every_setting_reach_the_server(serve):
    server = serve(models=["openai/gpt-oss-20b"])
    settings = {"top_k": 5, "top_p": 0.9, "reasoning_effort": "low", "max_tokens": 77, "extra_body": {"min_p": 0.1}}
    play(connect("openai/gpt-oss-20b", server.url.removesuffix("/v1"), **settings), inference_seeds=[7])
    expected = {"model": "openai/gpt-oss-20b", "seed": 7, "temperature": 0, **settings.pop("extra_body"), **settings}
    assert [{name: body.get(name) for name in expected} for body in server.bodies] == [expected] * 2


def test_a_plain_dspy_lm_works_too(serve):
    server = serve()
    assert play(dspy.LM("openai/scripted", api_base=server.url, api_key="x", model_type="chat")).usage.calls == 2


def test_a_hosted_provider_goes_through_litellm(serve, monkeypatch):
    with pytest.raises(SetupError, match="OPENROUTER_API_KEY"):
        monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
        connect("openrouter/maker/model")
    server = serve(key="sk-hosted-0123456789")
    monkeypatch.setenv("OPENROUTER_API_BASE", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", server.key)
    assert not play(connect("openrouter/maker/model")).rollouts[0].trajectory.steps[0].parse_failed
    assert server.bodies[0]["model"] == "maker/model"


@pytest.mark.parametrize("name", PASSING)
def test_passing_faults_are_retried_and_announced(serve, waits, caplog, name):
    server = serve(first(PASSING[name], 2))
    result = play(connect(api_base=server.url))
    assert (len(server.bodies), result.usage.calls, len(waits)) == (4, 2, 2) and "Trying again" in caplog.text


@pytest.mark.parametrize("message", FATAL)
def test_set_up_errors_stop_at_once_with_the_servers_words(serve, message):
    server = serve(lambda _: FATAL[message])
    with pytest.raises(SetupError, match=message):
        play(connect(api_base=server.url))
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("answer", "empty", "cut"),
    [
        (completion(None, "length", reasoning="PLAN: x\nACTION: drop"), 1, 1),
        (completion(None, "length", reasoning_content="PLAN: x\nACTION: drop"), 1, 1),
        (completion(None, reasoning=None), 1, 0),
        (completion("PLAN: x\nACTION: drop", "length"), 0, 1),
    ],
)
def test_empty_and_cut_replies_are_behaviour_and_counted_for_the_role(serve, answer, empty, cut):
    server = serve(lambda body: answer if "ACTION" in str(body) else completion("Seen."))
    result = play(connect(api_base=server.url))
    roles = result.usage.roles
    assert result.rollouts[0].trajectory.steps[0].parse_failed and len(server.bodies) == 2
    assert (roles["actor"].empty, roles["actor"].cut, roles["descriptor"].empty) == (empty, cut, 0)


def test_a_reasoning_model_acts_on_its_answer(serve):
    server = serve(lambda _: completion("PLAN: x\nACTION: toggle", reasoning="ACTION: drop"))
    assert play(connect(api_base=server.url)).rollouts[0].trajectory.steps[0].action == "toggle"


def test_retries_outlast_a_minute_then_give_up_and_no_wait_is_endless(serve, waits):
    server = serve(lambda body: scripted_answer(body) if sum(waits) > 60 else None)
    assert play(connect(api_base=server.url)).usage.calls == 2
    waits.clear()
    server = serve(lambda _: Answer(429, {}, {"Retry-After": "86400"}))
    with pytest.raises(Outage, match="Gave up after 180 s"):
        play(connect(api_base=server.url))
    assert waits[:5] == [30] * 5 and sum(waits) == pytest.approx(180)


def test_an_agent_prompt_that_overflows_fails_its_example_with_the_cause(serve):
    with pytest.raises(TooManyErrors, match="does not fit the model's context"):
        play(connect(api_base=serve(lambda _: refusal(400, "Prompt is too long")).url))


def test_only_the_same_server_model_settings_and_seed_share_replies(serve):
    one, other = serve(models=["a", "b"]), serve(models=["a"])

    def calls(model="a", server=one, seed=1, **settings):
        optimizer = RAPOA(episode_return, protocol="paper", cycles=1, bag_size=1, analyzed=1, pool_size=0,
                          proposer=lambda *_: (), inference_seed=seed)  # fmt: skip
        with dspy.context(lm=connect(model, server.url, **settings)):
            optimizer.compile(SPA(max_steps=1), trainset=episodes(GOTO, [3]))
        return optimizer.usage.calls

    with track("run"):
        assert [calls(), calls(), calls("b"), calls(server=other), calls(seed=2), calls(top_p=0.5)] == [
            2,
            0,
            2,
            2,
            2,
            2,
        ]


def test_a_servers_address_changes_nothing_that_is_asked(serve):
    servers = [serve(), serve()]
    for server in servers:
        with dspy.context(lm=connect(api_base=server.url)):
            RAPOA(episode_return, max_episodes=14).compile(SPA(max_steps=3), trainset=episodes(GOTO, range(20)))
    assert sorted(map(str, servers[0].bodies)) == sorted(map(str, servers[1].bodies))
    assert len({body["seed"] for body in servers[0].bodies}) > 2


def test_an_empty_reply_is_asked_for_again(serve):
    server = serve(lambda body: completion("PLAN: x\nACTION: drop" if "ACTION" in str(body) else ""))
    with dspy.context(lm=connect(api_base=server.url)), track("run"):
        SPA(max_steps=4)(env=GOTO, seed=3)
    assert sum("ACTION" not in str(body) for body in server.bodies) == 4


@pytest.mark.parametrize("workers", [1, 8])
def test_a_fresh_evaluation_reuses_nothing_and_counts_as_the_server_does(serve, workers):
    server = serve()
    usage = play(connect(api_base=server.url), range(8), 10, num_threads=workers).usage
    assert (usage.calls, usage.reused) == (160, 0) and len(set(map(str, server.bodies))) < len(server.bodies) == 160
    assert usage.prompt_tokens == sum(scripted_answer(body).body["usage"]["prompt_tokens"] for body in server.bodies)


def test_concurrent_jobs_use_their_own_models(serve):
    servers = [serve() for _ in range(4)]
    threads = [
        threading.Thread(target=play, args=(connect(api_base=s.url), range(n + 1))) for n, s in enumerate(servers)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert [len(server.bodies) for server in servers] == [2, 4, 6, 8]


def test_episodes_are_spread_over_servers_and_each_stays_on_one(serve):
    servers = [serve(), serve()]
    lm = connect(api_base=[server.url for server in servers])
    homes = []
    for seed in range(24):
        play(lm, [seed], 3)
        homes.append([len(server.bodies) for server in servers])
        [server.bodies.clear() for server in servers]
    assert set(map(tuple, homes)) == {(6, 0), (0, 6)}


@pytest.mark.parametrize("fault", [None, Answer(429, {})])
def test_a_failing_server_is_passed_over_and_rejoins(serve, monkeypatch, fault):
    sound, failing = serve(), serve(first(fault))
    lm = connect(api_base=[sound.url, failing.url], patience=0)
    assert play(lm, range(24), num_threads=1).usage.calls == 48 and len(failing.bodies) == 1
    later = time.monotonic() + 100
    monkeypatch.setattr("rapoa.external.lm.pool.monotonic", lambda: later)
    play(lm, range(24))
    assert len(failing.bodies) > 1


def test_a_file_of_servers_is_followed_as_it_changes(serve):
    old, new, file = serve(), serve(), Path("servers.txt")
    file.write_bytes(f"\ufeff# first\r\n\r\n{old.url}/\r\n".encode())
    lm = connect(api_base="servers.txt")
    for text in (None, "", f"{new.url}  # second\n"):
        if text is not None:
            file.write_text(text)
        play(lm)
    assert (len(old.bodies), len(new.bodies)) == (4, 2)
