"""What earlier releases stored opens, reports, lends its replies and keeps its result. It need not be retraced.

`stored/` has the folders that they wrote with scripted models. Those of 0.1.0 and 0.2.0 have their journals as SQL.
`0.3.0/project.tar.xz` is a whole `runs/`, made elsewhere: a race, a sweep and their MLflow store. `policy.tar.xz` is a
policy trained on four stand-in features, with all but its largest weights then set to zero, and what it chose.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import dspy
import numpy as np
import pytest
from rapoa.envs import episodes
from rapoa.external import track
from rapoa.external.lm.models import Model
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA, load_agent, load_workflow
from rapoa.programs.runtime import encoders

from tests.benchmarks import configuring, forgetting
from tests.fakes.scripted import Scripted, reply, scripted_lm

STORED = Path(__file__).with_name("stored")
SMALL = "--set max_steps=1 --seeds 500 --protocol paper --cycles 1 --set bag_size=1 --set analyzed=1 --set pool_size=0"
RACE = "optimize --env babyai/goto?distractors=0 --set max_steps=10 --seeds 500-503 --max-episodes 60 --seed 0"
COMMANDS = {  # which version 0.2.0 ran, and their scripted models
    "acon": (
        "acon optimize --env vault/default?rooms=2 --threshold 60 --seeds 500 --set tasks=2 --set candidates=2",
        forgetting.reply,
    ),
    "arc": ("arc compare --dataset q.jsonl --optimizers best-fixed --episodes 9 --set questions=1", configuring.reply),
    "sweep": (f"sweep --trials 1 --validation-seeds 900 {SMALL}", reply),
}


@pytest.fixture
def connect(monkeypatch):
    """`connect(script)` gives the command line the model that the stored runs had."""

    def use(script):
        engine = Scripted(script, whole=script is not reply)
        options = {"model_type": "chat", "engine": engine, "cache": False, "num_retries": 0}
        monkeypatch.setattr("rapoa.experiments.jobs.models.connect", lambda *_, **__: Model("scripted", **options))

    return use


def restore(name):
    shutil.copytree(STORED / name, "run")
    for dump in Path("run").rglob("journal.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as journal:
            journal.executescript(dump.read_text())


def unpack(name):
    with tarfile.open(STORED / f"0.3.0/{name}.tar.xz") as archive:
        archive.extractall()


def programs(folder):
    return {path.read_bytes() for path in Path(folder).rglob("program.json")}


def test_the_first_journal_lends_its_replies_and_its_program_is_kept():
    restore("0.1.0")
    before, asked = programs("run"), {}
    for folder in ("run", "new"):
        with dspy.context(lm=scripted_lm()), track(folder):
            optimizer = RAPOA(episode_return, max_episodes=16, cycles=2, threshold=float("-inf"))
            optimizer.compile(SPA(max_steps=3), trainset=episodes("babyai/goto", range(42, 48)))
        asked[folder] = optimizer.usage.calls
    assert asked["run"] < asked["new"] and before <= programs("run") and load_agent(STORED / "0.1.0/program.json")


def test_the_first_settings_resume(rapoa, connect):
    restore("0.1.0")
    connect(reply)
    words = ("evaluate", "--seeds", "500", "--set", "max_steps=1", "--out", "run")
    assert rapoa(*words, "--prompts", "guided")[0] == 2 and rapoa(*words)[0] == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_folder_goes_on_with_its_replies_and_keeps_its_programs(name, rapoa, connect):
    restore(f"0.2.0/{name}")
    Path("q.jsonl").write_text("\n".join(json.dumps(each.toDict()) for each in configuring.questions(12, 0)))
    load, before = load_workflow if name == "arc" else load_agent, programs("run")
    assert [load(path) for path in Path("run").rglob("program.json")] and "done" in rapoa("status", "run")[1]
    connect(COMMANDS[name][1])
    status, result, errors = rapoa(*COMMANDS[name][0].split(), "--out", "run", "--json")
    assert status == 0, errors
    assert result["usage"]["reused"] > 0 and before <= programs("run")


def test_a_moved_project_reports_its_outcomes_and_a_new_search_loses_none(rapoa, connect, monkeypatch, logged):
    unpack("project")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setattr("rapoa.experiments.report.figures.FIGURES", {})  # they take most of the time
    before = programs("runs/race")
    race, winner = rapoa("report", "--json")[1]["outcomes"]
    assert (race["start_score"], race["result_score"], race["examples"]) == (0, pytest.approx(0.472, abs=1e-3), 4)
    assert "+Take the shortest way to a key" in race["diff"]
    assert winner["name"] == "sweep: The winner is trial 0 (threshold = 0.1125)"

    connect(reply)
    Path("runs/race").rename("runs/renamed")
    status, result, errors = rapoa(*RACE.split(), "--out", "runs/renamed", "--json")
    assert status == 0, errors
    assert result["usage"]["reused"] > 0 and before <= programs("runs/renamed")
    old, new = rapoa("report", "renamed", "--json")[1]["outcomes"]
    assert old == race and new["result_score"] == pytest.approx(result["after"]["mean_return"])
    assert all(Path.from_uri(run.info.artifact_uri).is_relative_to(Path.cwd()) for run in logged()[1])


@pytest.mark.slow
def test_a_trained_policy_chooses_as_it_did(monkeypatch):
    pytest.importorskip("torch")
    unpack("policy")
    words = ("times", "Riddle", "year", "?")
    monkeypatch.setattr(encoders, "embed", lambda text, *_: np.array([word in text for word in words], np.float32))
    program, choices = load_workflow("policy/program.json"), json.loads(Path("policy/choices.json").read_text())
    chosen = {question: program.policy.choose(question, program.tools.bits) for question in choices}
    assert json.loads(json.dumps(chosen)) == choices
