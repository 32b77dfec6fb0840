"""MLflow tells a search's outcome, wherever its store is. The searches and the model are scripted."""

import json
import os
from dataclasses import replace
from pathlib import Path

import dspy
import pytest
from rapoa.external import track
from rapoa.external.bridges.cluster import _on_node
from rapoa.external.tracking.mlflow_candidates import FEW
from rapoa.external.tracking.mlflow_group import Group
from rapoa.external.tracking.store import tracking_uri, without_secret
from rapoa.metrics import Estimate
from rapoa.optimizers.core import events
from rapoa.programs import BadInput

from tests.fakes.searches import START, answer, begin, evaluated, search


def of_kind(runs, kind):
    (run,) = [run for run in runs if run.data.tags.get("rapoa.kind") == kind]
    return run


def test_the_run_shows_the_tested_result_and_keeps_it_through_replays(model, logged):
    model(answer)
    with track("run"):
        program, result = search("![x](http://x) <b>")
        evaluated(START, "start")
        events.emit(events.Tested(tested := replace(result, result_score=0.2, gain=Estimate(-0.05, -0.2, 0.1))))
    for replay in (search, begin):
        with track("run"):
            replay("![x](http://x) <b>")
    client, runs, traces = logged()
    run = of_kind(runs, "optimize")
    assert run.info.status == "FINISHED" and run.data.metrics.items() >= tested.figures.items()
    assert run.data.metrics["best_score"] == 0.2
    note = run.data.tags["mlflow.note.content"]
    assert "from 0.250 to 0.200" in note and not {"<", "["} & {*note} and "://" not in note
    files, loaded = Path(client.download_artifacts(run.info.run_id, "")), dspy.Predict("ticket -> desk")
    loaded.load(files / "program.json")
    assert loaded.dump_state() == program.dump_state() and "+[demonstration]" in (files / "diff.txt").read_text()
    states = sorted((trace.data.spans[0].outputs["score"], trace.info.state.value) for trace in traces)
    assert states == [(0, "ERROR")] * 2 + [(1, "OK")] * 2


def test_of_many_candidates_the_accepted_have_runs_and_all_are_in_the_table(logged):
    with track("run"):
        search(edits=FEW + 1, confirmed=False)
    client, runs, _ = logged()
    run = of_kind(runs, "optimize")
    assert {each.info.run_name for each in runs} == {"run", "candidate 1: self"}
    assert (run.data.metrics["best_score"], run.data.metrics["improved"], run.data.metrics["gain"]) == (0.25, 0, 0)
    table = json.loads(Path(client.download_artifacts(run.info.run_id, "candidates.json")).read_text())
    last = dict(zip(table["columns"], table["data"][-1], strict=True))
    assert (last["number"], last["verdict"], last["builds on"]) == (FEW + 1, "rejected", "1") and "brief" in last[
        "diff"
    ]


def test_what_a_quick_search_has_no_time_to_trace_is_stored_in_files(model, logged, monkeypatch):
    monkeypatch.setattr("rapoa.external.tracking.mlflow_traces.SHARE", 0)
    monkeypatch.setattr("rapoa.external.tracking.mlflow_traces.FIRST", 1)
    monkeypatch.setattr("rapoa.external.tracking.mlflow_log.BATCH", 1)
    model(answer)
    rollouts = evaluated(START, "start").rollouts
    with track("run"):
        begin()
        for rollout in rollouts:
            events.emit(events.Played(rollout))
    client, runs, (trace,) = logged()
    files = Path(client.download_artifacts(of_kind(runs, "optimize").info.run_id, "untraced")).iterdir()
    inputs = [trace.data.spans[0].inputs, *(json.loads(file.read_text())["inputs"] for file in sorted(files))]
    assert inputs == [{"example": rollout.example.toDict()} for rollout in rollouts]


def test_a_sweeps_run_names_its_winner_and_holds_its_program(logged):
    with track("trial"):
        _, result = search()
    Group("sweep", "delta", "id").end("FINISHED", {"trial 3 (seed = 1)": result}, program=Path("trial/program.json"))
    client, runs, _ = logged()
    run = of_kind(runs, "sweep")
    assert run.data.metrics == result.figures and "winner is trial 3 (seed = 1)" in run.data.tags["mlflow.note.content"]
    assert "program.json" in {file.path for file in client.list_artifacts(run.info.run_id)}


def test_a_deleted_experiment_stays_deleted_and_a_new_one_is_logged_to(model, logged):
    model(answer)
    for _ in range(2):
        with track("run"):
            evaluated(START, "start")
        client, (run,), traces = logged()
        assert len(traces) == 4
        client.delete_experiment(run.info.experiment_id)


def test_databricks_needs_a_path_as_the_experiments_name(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    with pytest.raises(BadInput, match="/Users/"):
        tracking_uri()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/rapoa")
    assert tracking_uri() == "databricks://profile"


@pytest.mark.parametrize("form", ["http://me:HUSH@{}", "http://me:HUSH%40x@{}", "http://{}?token=HUSH"])
def test_a_secret_in_the_stores_address_is_neither_stored_nor_printed(form, serve, rapoa, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", form.format(serve().url.removeprefix("http://")))  # it is no MLflow
    with track("run"):
        search()
    Group("compare", "contest", "id").end("FINISHED")
    status, _, errors = rapoa("report")
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert (
        status == 2 and "MLflow failed" in caplog.text and "HUSH" not in caplog.text + errors and b"HUSH" not in stored
    )


def test_a_node_is_sent_no_password_and_takes_its_own():
    sent = without_secret(secret := "postgresql://me:HUSH/@?@db/runs")
    assert sent == "postgresql://db/runs" == _on_node(os.environ.get, "MLFLOW_TRACKING_URI", ".", sent, "rapoa")
    del os.environ["MLFLOW_TRACKING_URI"]
    Path(".env").write_text(f"MLFLOW_TRACKING_URI={secret}")
    assert _on_node(os.environ.get, "MLFLOW_TRACKING_URI", ".", sent, "rapoa") == secret
