"""Real training of a tiny model, on rows from a scripted teacher."""

import functools
import inspect
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dspy.clients.requests import build_request
from rapoa.external import connect

from tests.benchmarks import forgetting
from tests.fakes.scripted import scripted_answer

pytestmark = [pytest.mark.slow, pytest.mark.alone]
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENV = ("--env", "vault/default?rooms=2", "--threshold", "-1", "--set", "compression={reply_tokens: 24}")


@pytest.fixture(autouse=True)
def training():
    pytest.importorskip("trl")


def test_only_the_listed_replies_and_their_ends_are_labelled():
    from rapoa.external.training.lora import IGNORED, labelled
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TINY)
    texts = [("system", "go"), ("user", "go on"), ("assistant", "go"), ("user", "go"), ("assistant", "go far")]
    row = {"messages": [{"role": role, "content": text} for role, text in texts], "metadata": {"targets": [4]}}
    assert (
        tokenizer.decode([each for each in labelled(tokenizer, row)["labels"] if each != IGNORED]) == "go far<|im_end|>"
    )


def test_both_stages_train_resume_after_a_kill_and_play(rapoa, serve):
    from safetensors.numpy import load_file

    teacher = serve(functools.partial(scripted_answer, script=forgetting.reply, whole=True))
    assert rapoa("acon", "run", *ENV, "--seeds", "1-30", "--api-base", teacher.url, "--out", "teach")[0] == 0
    assert rapoa("acon", "export", "teach")[0] == 0
    for role in ("compressor", "agent"):
        rows = Path(f"teach/{role}.jsonl").read_text().splitlines()
        Path(f"{role}.jsonl").write_text(
            "\n".join(list({json.loads(row)["metadata"]["task"]: row for row in rows}.values())[:4])
        )
    words = ("acon", "distill", "compressor.jsonl", "--base", TINY, "--epochs", "2", "--json")
    words += ("--set", "batch_size=1", "--set", "checkpoint_steps=1", "--set", "learning_rate=0.001")
    with subprocess.Popen([Path(sys.executable).with_name("rapoa"), *words, "--out", "cut"]) as process:
        while not Path("cut/checkpoints/checkpoint-2/trainer_state.json").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    (_, resumed, said), (_, whole, _) = (rapoa(*words, "--out", out) for out in ("cut", "whole"))
    assert resumed["held_out_loss"] == pytest.approx(whole["held_out_loss"], rel=1e-3), said
    assert whole["held_out_loss"][-1] < whole["held_out_loss"][0] and not list(Path("cut").rglob("*.[bp][it]*"))
    mine, theirs = (load_file(f"{out}/adapter_model.safetensors") for out in ("cut", "whole"))
    assert all(mine[name] == pytest.approx(theirs[name], abs=1e-4) for name in list(mine)[:8])

    stacked = ("acon", "distill", "agent.jsonl", "--stack", "whole", "--epochs", 1, "--out", "agent", "--base")
    code, _, errors = rapoa(*stacked, "HuggingFaceTB/SmolLM2-360M-Instruct")
    assert code == 2 and "another base" in errors and rapoa(*stacked, TINY)[0] == 0
    roles = "roles={compressor: {model: whole}, agent: {model: agent, sampling: {max_tokens: 16}}}"
    code, result, _ = rapoa("acon", "run", *ENV, "--seeds", 500, "--set", roles, "--json")
    assert code == 0 and result["roles"]["player"]["calls"] == 3 and result["roles"]["history_compressor"]["calls"] == 1

    lm = connect("whole", temperature=0, max_tokens=12)
    questions = ["Name a colour.", "What is two and two?", "Say yes, and nothing else.", "Which animal barks?"]
    requests = [build_request(lm, question, {}) for question in questions]
    with ThreadPoolExecutor(4) as pool:
        together = [(each.text, each.usage) for each in pool.map(lm, requests)]
    assert together == [(each.text, each.usage) for each in map(lm, requests)] and len(set(map(str, together))) == 4


@pytest.mark.parametrize("kind", ["retrieval", "llmlingua"])
def test_the_baselines_with_real_encoders_shorten_the_context(rapoa, serve, kind):
    model = serve(functools.partial(scripted_answer, script=forgetting.reply, whole=True))
    words = ("acon", "run", "--env", "vault/default?rooms=12", "--seeds", 1, "--threshold", 250, "--json")
    whole, short = (rapoa(*words, "--api-base", model.url, "--compression", each)[1] for each in ("none", kind))
    assert short["peak_tokens"] < 0.7 * whole["peak_tokens"] and short["compressor_tokens"] == 0


def test_the_trainer_still_has_the_private_methods_that_keep_pickles_and_telemetry_out():
    import trl
    from rapoa.external.training.lora import _trainer

    replaced = {name: method for name, method in vars(_trainer(trl.SFTTrainer)).items() if inspect.isfunction(method)}
    assert len(replaced) == 5
    for name, method in replaced.items():
        assert [*inspect.signature(getattr(trl.SFTTrainer, name)).parameters] == [*inspect.signature(method).parameters]
