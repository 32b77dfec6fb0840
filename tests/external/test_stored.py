"""What version 0.1.0 stored still opens. `stored/` is the run folder that it wrote for `replay`, its journal as SQL."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import dspy
from rapoa.envs import episodes
from rapoa.experiments.benchmarks.scripted import reply, scripted_lm
from rapoa.external import track
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA, load_agent

STORED = Path(__file__).with_name("stored")


def replay(script):
    with dspy.context(lm=scripted_lm(script)), track("run"):
        optimizer = RAPOA(episode_return, max_episodes=16, cycles=2, threshold=float("-inf"))
        return optimizer.compile(SPA(max_steps=3), trainset=episodes("babyai/goto", range(42, 48)))


def test_its_journal_replays_without_a_call_and_gives_its_program():
    Path("run").mkdir()
    with closing(sqlite3.connect("run/journal.db")) as journal:
        journal.executescript((STORED / "journal.sql").read_text())
    asked = []
    result = replay(lambda *request: asked.append(request) or reply(*request))
    assert not asked and result.dump_state() == load_agent(STORED / "program.json").dump_state()


def test_its_settings_resume(rapoa, serve, monkeypatch):
    Path("run").mkdir()
    shutil.copy(STORED / "settings.json", "run")
    monkeypatch.setattr("rapoa.experiments.run.connect", lambda *_, **__: scripted_lm())
    words = ("evaluate", "--seeds", "500", "--set", "max_steps=1", "--out", "run")
    assert rapoa(*words, "--prompts", "guided")[0] == 2 and rapoa(*words)[0] == 0
