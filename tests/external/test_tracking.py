import gc
import json
import sqlite3
import sys
import threading
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from rapoa.envs import episodes
from rapoa.external import track
from rapoa.external.tracking.journal import Journal
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, evaluate
from rapoa.programs import SPA, Outage, Workflow, load_agent
from rapoa.programs.runtime.instructions import prompts_of

from tests.fakes.scripted import reply, scripted_lm

TRAINSET = episodes("babyai/goto", range(42, 82))
PAPER = {"protocol": "paper", "cycles": 2, "bag_size": 3, "analyzed": 2, "pool_size": 2, "threshold": float("-inf")}


def compiled(folder="run", agent=None, **settings):
    optimizer = RAPOA(episode_return, **settings)
    with track(folder):
        return optimizer, optimizer.compile(agent or SPA(max_steps=6), trainset=TRAINSET)


def test_mlflow_has_every_setting_candidate_and_step(model, logged):
    model()
    agent = SPA(max_steps=6)
    agent.actor.signature = agent.actor.signature.with_instructions("Walk on. " * 2500)
    optimizer, result = compiled(agent=agent, **PAPER)
    client, runs, traces = logged()
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = sorted((run for run in runs if run is not parent), key=lambda run: run.info.run_name)
    assert parent.info.status == "FINISHED" and parent.data.params.keys() >= optimizer.settings.model_dump().keys()
    assert parent.data.metrics["calls"] == optimizer.usage.calls and parent.data.metrics["mutator_calls"] == 2
    assert len(traces) == parent.data.metrics["episodes"]
    for child, candidate in zip(children, optimizer.lineage, strict=True):
        files = Path(client.download_artifacts(child.info.run_id, ""))
        assert (files / "prompts/actor.txt").read_text() == candidate.prompts["actor"]
        assert (files / "diff.txt").read_text() == candidate.diff and "problem" in (files / "diagnosis.txt").read_text()
        assert child.data.tags["verdict"] == "accepted" and child.data.metrics.keys() >= {"V_mean", "prompt_tokens"}
        assert len(client.search_traces(locations=[child.info.experiment_id], run_id=child.info.run_id)) == 5
    assert traces[0].data.spans[0].outputs["step 1"].keys() >= {"scene", "summary", "plan", "action"}
    assert prompts_of(load_agent("run/program.json")) == prompts_of(result)


@pytest.mark.parametrize("settings", [PAPER, {"max_episodes": 28}])
def test_an_outage_resumes_to_the_same_result_with_no_call_or_run_twice(model, logged, settings):
    calm_requests = model()
    calm, expected = compiled("calm", **settings)
    _, calm_runs, calm_traces = logged()
    answered = []

    def failing(*request):
        if len(answered) >= limit:
            raise lm15.ServerError("down")
        answered.append(request)
        return reply(*request)

    model(failing)
    for limit in (calm.usage.calls // 3, calm.usage.calls - 3):  # noqa: B007
        with pytest.raises(Outage):
            compiled(num_threads=1, **settings)
        assert load_agent("run/program.json")
    limit = 10**9
    _, result = compiled(**settings)
    assert compiled(**settings)[0].usage.calls == 0
    assert prompts_of(result) == prompts_of(expected) and sorted(answered) == sorted(calm_requests)
    _, runs, traces = logged()
    assert (len(runs), len(traces)) == (2 * len(calm_runs), 2 * len(calm_traces))


def test_a_raised_budget_extends_the_race(model, logged):
    model()
    short, _ = compiled(max_episodes=40)
    longer, _ = compiled(max_episodes=80)
    assert [each.prompts for each in longer.lineage[:5]] == [each.prompts for each in short.lineage[:5]]
    assert len(longer.lineage) > len(short.lineage) >= 5
    (parent,) = [run for run in logged()[1] if "mlflow.parentRunId" not in run.data.tags]
    assert parent.data.metrics["episodes"] == longer.played > short.played


def test_a_full_disk_stops_the_run_and_loses_nothing():
    journal = Journal(Path("journal.db"))
    journal.put("early", "kept")
    journal._db.execute("PRAGMA max_page_count = 4")
    with pytest.raises(Outage, match="disk"):
        journal.put("late", "x" * 100_000)
    journal.close()
    assert Journal(Path("journal.db")).get("early") == "kept"


def test_a_folder_serves_one_run_at_a_time():
    with track("run"), pytest.raises(ValueError, match="in use"), track("run"):
        pass


def test_a_foreign_or_newer_journal_is_refused_untouched():
    Path("journal.db").write_text("my notes " * 100)
    with pytest.raises(ValueError, match="not a journal"):
        Journal(Path("journal.db"))
    assert Path("journal.db").read_text() == "my notes " * 100
    sqlite3.connect("newer.db").execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="newer release"):
        Journal(Path("newer.db"))


def test_a_failing_tracking_server_does_not_end_the_run(model, serve, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", serve().url)  # it answers 404 to MLflow
    model()
    assert len(compiled(**PAPER)[0].lineage) == 2 and "MLflow failed" in caplog.text


def test_a_file_store_is_explained_and_the_default_is_an_absolute_sqlite_path(monkeypatch):
    from rapoa.external.tracking.store import tracking_uri

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "./mlruns")
    with pytest.raises(ValueError, match="sqlite:///"), track("run"):
        pass
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert tracking_uri() == f"sqlite:///{Path.cwd()}/runs/mlflow.db"


def test_eight_parallel_runs_log_to_their_own_runs(logged):
    def job(count):
        with dspy.context(lm=scripted_lm()), track(f"run{count}"):
            evaluate(SPA(max_steps=1), TRAINSET[:count], episode_return)

    threads = [threading.Thread(target=job, args=(count,)) for count in range(1, 9)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    client, runs, traces = logged()
    assert len(runs) == 8 and len(traces) == 36  # one for each episode, and none from DSPy's own tracing
    for run in runs:
        table = json.loads(Path(client.download_artifacts(run.info.run_id, "episodes.json")).read_text())
        assert run.info.run_name == f"run{len(table['data'])} evaluation"


@pytest.mark.slow
def test_memory_levels_off_over_50_000_calls():
    blocks = []

    def proposer(prompts, evidence, lineage):
        gc.collect()
        blocks.append(sys.getallocatedblocks())
        return ()

    optimizer = RAPOA(episode_return, protocol="paper", cycles=24, reuse=False, proposer=proposer)
    with dspy.context(lm=scripted_lm()), track("run"):
        optimizer.compile(SPA(), trainset=episodes("babyai/putnext", range(500)))
    assert optimizer.usage.calls > 50_000
    assert min(blocks[-6:]) - min(blocks[8:14]) < 20_000  # less than one object for each call in between


def test_no_question_or_feedback_stands_where_mlflow_would_render_it_as_markdown(model, logged):
    model(lambda *_: "![reply](x)")
    example = dspy.Example(question="![question](x)").with_inputs("question")
    with track("run"):
        evaluate(Workflow(), [example], lambda _, pred: dspy.Prediction(score=0, feedback=pred.answer))
    (span,) = logged()[2][0].data.spans
    fields = span.inputs | span.outputs
    assert "![question]" in str(span.inputs) and "![reply]" in str(fields["feedback"])
    assert not any(isinstance(value, str) for value in fields.values())
