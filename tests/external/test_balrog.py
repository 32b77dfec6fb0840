"""The bridge, against a real BALROG. Set BALROG_PYTHON to a Python that has it, with Baba Is AI."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rapoa.envs import check_env, make
from rapoa.external.lm.chat_server import completion

BABA = "balrog/babaisai/env/goto_win"
real = [pytest.mark.slow, pytest.mark.skipif(not os.environ.get("BALROG_PYTHON"), reason="needs BALROG_PYTHON")]


def test_a_missing_balrog_is_explained():
    os.environ["BALROG_PYTHON"] = sys.executable
    with pytest.raises(ValueError, match=r"No module named 'balrog'.*git repository"):
        make(BABA)


@pytest.mark.parametrize("name", [pytest.param(each, marks=real) for each in (BABA, "balrog/crafter/default")])
def test_the_contract_holds_in_parallel(name):
    def first(seed):
        with make(name) as env:
            return env.reset(seed=seed)[0]

    assert check_env(name)["actions"].endswith("named")
    with ThreadPoolExecutor(4) as pool:
        assert name != BABA or list(pool.map(first, [0, 1] * 4)) == [first(0), first(1)] * 4


@pytest.mark.parametrize("name", [pytest.param(BABA, marks=real)])
def test_a_compiled_program_runs_under_balrogs_evaluator(name, rapoa, serve):
    moves = ("up", "right", "down", "left")
    server = serve(lambda body: completion(f"PLAN: Go.\nACTION: {moves[len(str(body)) % 4]}"))
    shared = ("--api-base", server.url, "--seeds", "500-505", "--workers", 2, "--json")
    program = rapoa("optimize", "--env", name, "--max-episodes", 8, "--set", "max_steps=30", *shared)[1]["program"]
    code, ours, _ = rapoa("evaluate", "--env", f"{name}?results=theirs", "--program", program, *shared)
    logs = [json.loads(path.read_text()) for path in Path("theirs").rglob("*_run_*.json")]
    assert code == 0 and {log["seed"]: log["episode_return"] for log in logs} == {
        e["seed"]: e["return"] for e in ours["episodes"]
    }
    assert json.loads(Path("theirs/summary.json").read_text())["average_progress"] == pytest.approx(
        100 * ours["progress"]
    )
