"""Whole processes, a real model and real servers. The model is tiny, so these show that things work, not how well."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from rapoa.external.lm.chat_server import Answer, refusal

from tests.fakes.scripted import scripted_answer

pytestmark = [pytest.mark.slow, pytest.mark.alone]
RAPOA = Path(sys.executable).with_name("rapoa")
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def started(*words):
    with subprocess.Popen([RAPOA, *map(str, words)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def finished(*words):
    return json.loads(subprocess.check_output([RAPOA, *map(str, words), "--json"]))


def verdicts(runs):
    return Counter((run.data.tags.get("change"), run.data.tags.get("reason")) for run in runs)


def test_chaos_ends_with_the_calm_runs_program_and_loses_no_finished_call(serve, logged, wait_for):
    workers, rng, lock = 4, random.Random(0), threading.Lock()
    job = ("optimize", "--max-episodes", 120, "--workers", workers, "--seeds", "500-503", "--set", "max_steps=16")
    job += ("--set", "timeout=1", "--set", "threshold=0.01", "--seed", 2)
    calm_server = serve()
    calm = finished(*job, "--api-base", calm_server.url, "--out", "calm")
    _, calm_runs, calm_traces = logged()
    answered, faults = [], Counter()

    def stormy(body):
        with lock:
            fault = rng.choice(["drop", "429", "500", "hang"]) if rng.random() < 0.03 else None
        faults[fault] += 1
        if fault is None:
            answered.append(json.dumps(body))
            return scripted_answer(body)
        time.sleep(1.5 * (fault == "hang"))
        return {"429": Answer(429, {}, {"Retry-After": "0"}), "500": refusal(500, "oops")}.get(fault)

    words = (*job, "--api-base", serve(stormy).url, "--out", "storm")
    stops = sorted(random.Random(1).sample(range(1, len(calm_server.bodies) - 60), 8))
    for stop, how in zip(stops, [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT] * 2, strict=True):
        with started(*words) as process:
            target = max(stop, len(answered) + 1)
            wait_for(lambda target=target: len(answered) >= target, process)
            process.send_signal(how)
            assert process.wait() in (-signal.SIGKILL, 130)
        assert json.loads(Path("storm/program.json").read_text())
    storm = finished(*words)

    assert len(faults) == 5 and calm["candidates"] > 10
    assert Path(storm["program"]).read_text() == Path(calm["program"]).read_text()
    assert (storm["candidates"], storm["after"]["episodes"]) == (calm["candidates"], calm["after"]["episodes"])
    assert set(answered) == set(map(json.dumps, calm_server.bodies))
    assert len(answered) - len(calm_server.bodies) <= len(stops) * workers  # those in flight at each kill
    _, runs, traces = logged()
    assert (len(runs), len(traces)) == (2 * len(calm_runs), 2 * len(calm_traces))
    assert verdicts(runs) == verdicts([*calm_runs, *calm_runs])
    assert {run.info.status for run in runs} == {"FINISHED"}


@pytest.mark.parametrize("protocol", [("--max-episodes", 14, "--cycles", 1), ("smoke", "--cycles", 1)])
def test_the_embedded_model_is_optimized_and_every_reply_parses(protocol):
    limits = ("--set", "max_steps=3", "--set", "mutator_tokens=300", "--seeds", "500-501", "--prompts", "plain")
    words = ("optimize", *protocol, *limits, "--model", TINY, "--out", "run")
    result = finished(*words)
    assert result["roles"]["analyzer"]["calls"] > 0
    assert sum(episode["parse_failures"] for episode in result["before"]["episodes"]) == 0
    assert finished(*words)["usage"]["calls"] == 0


def test_a_run_survives_the_restart_of_a_real_server(free_port, wait_for):
    port = free_port
    url, server = f"http://127.0.0.1:{port}/v1", ("serve", "--embedded", "--model", TINY, "--port", port)
    job = ("evaluate", "--env", "babyai/putnext", "--api-base", url, "--seeds", "1-2", "--workers", 1, "--out", "run")
    job += ("--set", "max_steps=10", "--set", "sampling={max_tokens: 24}", "--json")
    journal = Path("run/journal.db-wal")
    with started(*server) as first:
        wait_for(f"{url}/models", first)
        with started(*job) as run:
            wait_for(lambda: journal.exists() and journal.read_bytes().count(b"finish_reason") > 3, run)
            first.kill()
            time.sleep(2)
            assert run.poll() is None
            with started(*server):
                output = run.communicate()[0]
    assert run.returncode == 0 and json.loads(output)["usage"]["calls"] == 40
