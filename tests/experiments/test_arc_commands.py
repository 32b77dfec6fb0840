"""The model is scripted. The slow tests use the real embedder."""

import functools
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from rapoa.experiments.tasks.questions import QuestionSettings
from rapoa.programs import load_workflow

from tests.benchmarks import configuring
from tests.fakes.scripted import scripted_answer

CONTENDERS = QuestionSettings.contenders
answer = functools.partial(scripted_answer, script=configuring.reply, whole=True)


@pytest.fixture(autouse=True)
def questions():
    Path("q.jsonl").write_text("".join(json.dumps(each.toDict()) + "\n" for each in configuring.questions(60, 0)))


@pytest.fixture
def training():
    pytest.importorskip("sentence_transformers")


def test_a_fixed_workflow_is_evaluated(rapoa, serve):
    words = ("arc", "evaluate", "--dataset", "q.jsonl", "--api-base", serve(answer).url, "--json", "--workflow")
    bare, equipped = rapoa(*words, "direct")[1], rapoa(*words, "Direct", "--tools", "calculator")[1]
    assert bare["workflows"] == {"direct": 60} and bare["usage"]["calls"] == 60 and equipped["usage"]["calls"] == 80
    assert 1 / 3 <= bare["accuracy"] < 2 / 3 <= equipped["accuracy"] < equipped["accuracy_interval"][1]
    assert rapoa(*words, "voting", "--episodes", 5)[1]["usage"]["calls"] == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evaluate"], "--workflow"),
        (["evaluate", "--workflow", "magic"], "autonomous"),
        (["evaluate", "--program", "q.jsonl"], "cannot be loaded"),
        (["train", "--dataset", "gsm9k"], "hotpotqa"),
        (["train", "--algorithm", "dqn"], "grpo"),
        (["train", "--episodes", "0"], "episodes"),
        (["train", "--tools", "hammer"], "calculator"),
        (["train", "--test-dataset", "q.jsonl"], "others to test on"),
        (["compare", "--optimizers", "grid", "--episodes", 9], "grid needs 54"),
        (["compare", "--optimizers", "simba"], "bandit"),
    ],
)
def test_bad_input_is_refused_before_any_call(rapoa, serve, words, message):
    server = serve(answer)
    code, _, errors = rapoa("arc", words[0], "--dataset", "q.jsonl", *words[1:], "--api-base", server.url)
    assert (code, server.bodies) == (2, []) and message in errors


@pytest.mark.slow
def test_a_missing_key_is_named(rapoa, monkeypatch):
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    code, _, errors = rapoa(
        "arc", "evaluate", "--dataset", "q.jsonl", "--workflow", "direct", "--model", "openrouter/a/b"
    )
    assert code == 2 and "OPENROUTER_API_KEY" in errors


@pytest.mark.slow
def test_training_resumes_after_a_kill_goes_on_from_a_saved_policy_and_checks_its_embedder(training, rapoa, serve):
    reached = threading.Event()

    def watched(body):
        if len(server.bodies) > 120:
            reached.set()
        return answer(body)

    server = serve(watched)
    shared = ("--dataset", "q.jsonl", "--api-base", server.url, "--json")
    words = ("arc", "train", *shared, "--episodes", "96", "--batch-size", "16", "--set", "atoms=generated")
    with subprocess.Popen([Path(sys.executable).with_name("rapoa"), *words, "--out", "cut"]) as process:
        assert reached.wait(300)
        process.kill()
    resumed, whole = (rapoa(*words, "--out", out)[1] for out in ("cut", "whole"))
    assert resumed["curve"] == whole["curve"] and resumed["usage"]["calls"] < whole["usage"]["calls"] - 50
    assert (
        [path.name for path in Path("cut").glob("*.safetensors")]
        == [path.name for path in Path("whole").glob("*.safetensors")]
        != []
    )
    policy = load_workflow(whole["program"]).policy
    assert list(map(len, policy.atoms)) == [13, 10, 9] and policy.prompt.heads == [33]

    tested = rapoa("arc", "evaluate", *shared, "--program", whole["program"])[1]
    assert (tested["questions"], tested["accuracy"]) == (12, whole["accuracy"])
    further = rapoa(
        "arc", "train", *shared, "--program", whole["program"], "--episodes", "all", "--no-mask", "--out", "more"
    )[1]
    assert further["episodes"] == 48 and load_workflow(further["program"]).policy.atoms == policy.atoms
    code, _, errors = rapoa(
        "arc", "evaluate", *shared, "--program", whole["program"], "--embedder", "intfloat/e5-small-v2"
    )
    assert code == 2 and "another embedder" in errors


@pytest.mark.slow
def test_compare_and_its_report(training, rapoa, serve):
    words = ("--dataset", "q.jsonl", "--api-base", serve(answer).url, "--episodes", 64, "--out", "all", "--json")
    code, result, _ = rapoa("compare", *words)
    assert code == 0 and [each["optimizer"] for each in result["results"]] == list(CONTENDERS)
    assert all(each["episodes_played"] <= 64 and each["questions"] == 12 for each in result["results"])
    report = rapoa("report", "all", "--json")[1]
    assert report["results"] == len(CONTENDERS) and {"learning", "workflows", "pareto"} <= set(report["figures"])
