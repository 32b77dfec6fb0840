"""What earlier versions stored still opens. `stored/` has the folders that they wrote, with the journals as SQL."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.external import track
from rapoa.external.lm.models import Model
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA, load_agent, load_workflow

from tests.benchmarks import configuring, forgetting
from tests.fakes.scripted import Scripted, reply, scripted_lm

STORED = Path(__file__).with_name("stored")
SMALL = "--set max_steps=1 --seeds 500 --protocol paper --cycles 1 --set bag_size=1 --set analyzed=1 --set pool_size=0"
COMMANDS = {  # which version 0.2.0 ran, and their scripted models
    "acon": (
        "acon optimize --env vault/default?rooms=2 --threshold 60 --seeds 500 --set tasks=2 --set candidates=2",
        forgetting.reply,
    ),
    "arc": ("arc compare --dataset q.jsonl --optimizers best-fixed --episodes 9 --set questions=1", configuring.reply),
    "sweep": (f"sweep --trials 1 --validation-seeds 900 {SMALL}", reply),
}


def stand_in(name):
    engine = Scripted(COMMANDS[name][1], whole=name != "sweep")
    return lambda *_, **__: Model("scripted", model_type="chat", engine=engine, cache=False, num_retries=0)


def restore(name):
    shutil.copytree(STORED / name, "run")
    for dump in Path("run").rglob("journal.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as journal:
            journal.executescript(dump.read_text())


def replay(script):
    with dspy.context(lm=scripted_lm(script)), track("run"):
        optimizer = RAPOA(episode_return, max_episodes=16, cycles=2, threshold=float("-inf"))
        return optimizer.compile(SPA(max_steps=3), trainset=episodes("babyai/goto", range(42, 48)))


def test_the_first_journal_replays_without_a_call_and_gives_its_program():
    restore("0.1.0")
    asked = []
    result = replay(lambda *request: asked.append(request) or reply(*request))
    assert not asked and result.dump_state() == load_agent(STORED / "0.1.0/program.json").dump_state()


def test_the_first_settings_resume(rapoa, monkeypatch):
    restore("0.1.0")
    monkeypatch.setattr("rapoa.experiments.jobs.run.connect", lambda *_, **__: scripted_lm())
    words = ("evaluate", "--seeds", "500", "--set", "max_steps=1", "--out", "run")
    assert rapoa(*words, "--prompts", "guided")[0] == 2 and rapoa(*words)[0] == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_folder_resumes_without_a_call_and_keeps_its_programs(name, rapoa, monkeypatch):
    restore(f"0.2.0/{name}")
    Path("q.jsonl").write_text("\n".join(json.dumps(each.toDict()) for each in configuring.questions(12, 0)))
    load = load_workflow if name == "arc" else load_agent
    programs = {path: load(path).dump_state() for path in Path("run").rglob("program.json")}
    assert programs and "done" in rapoa("status", "run")[1]
    monkeypatch.setattr("rapoa.experiments.jobs.run.connect", stand_in(name))
    status, result, _ = rapoa(*COMMANDS[name][0].split(), "--out", "run", "--json")
    assert (status, result["usage"]["calls"]) == (0, 0)
    assert programs == {path: load(path).dump_state() for path in programs}
