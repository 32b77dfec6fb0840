import json
import time
from pathlib import Path

import pytest
from rapoa.experiments.batch import status
from rapoa.experiments.batch.study import Study, parse_space, pruning
from rapoa.experiments.config.sources import shipped
from rapoa.experiments.display.terminal import hushed
from rapoa.experiments.jobs.record import Record
from rapoa.external.lm.chat_server import refusal
from rapoa.optimizers.core.events import Best, CycleBegan, emit
from tqdm import tqdm

from tests.fakes.scripted import scripted_answer

SMALL = ("--set", "max_steps=3", "--seeds", "500-501", "--out", "run")
PAPER = ("--protocol", "paper", "--cycles", 1, "--set", "bag_size=2", "--set", "analyzed=1", "--set", "pool_size=1")
SWEEP = ("sweep", *PAPER, *SMALL, "--validation-seeds", "900-901", "--json")


def test_compare_keeps_to_the_budget_nests_its_runs_and_resumes_for_free(rapoa, serve, logged):
    server = serve()
    words = ("compare", "--optimizers", "RAPOA, gepa", "--max-episodes", 14, "--run-seeds", 0, *SMALL)
    words += ("--api-base", server.url, "--json")
    code, first, _ = rapoa(*words)
    assert code == 0 and [each["optimizer"] for each in first["results"]] == ["rapoa", "gepa"]
    assert all(0 < each["episodes_played"] <= 14 and each["tokens"] > 0 for each in first["results"])
    assert first["usage"]["calls"] == len(server.bodies) and first["solver"] and first["start"]["low"] is not None
    runs = logged()[1]
    (parent,) = (run.info.run_id for run in runs if run.data.tags.get("rapoa.kind") == "compare")
    assert {run.data.tags["mlflow.parentRunId"] for run in runs if "rapoa.condition" in run.data.tags} == {parent}
    code, again, _ = rapoa(*words)
    assert (again["usage"]["calls"], again["results"], len(logged()[1])) == (0, first["results"], len(runs))
    assert rapoa(*words, "--prompts", "guided")[0] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "--optimizers", "rapoa,gpea"], "gpea"),
        (["compare", "--optimizers", "simba", "--max-episodes", 5], "simba needs 16"),
        (["compare", "--max-episodes", 40], "rapoa-paper needs 76"),
        (["compare", "--max-episodes", 0], "max_episodes"),
        (["compare", "--ray", "auto"], "tracking server|ray extra"),
        (["compare", "--optimizers", "gepa,mipro", "--set", "threshold=0"], "threshold is a setting of rapoa"),
        (["campaign", "spa_plain", "--set", "stages=ut"], "stages is a setting of acon"),
        (["sweep", "--trials", 0], "trials"),
        (["sweep", "--search", "threshold=0.2..0.1"], "rising"),
        (["sweep", "--search", "treshold=0,1"], "nearest"),
        (["sweep", "--search", "pressure=hsp,lsp"], "paper protocol"),
        (["sweep", "--validation-seeds", "510-530"], "overlap"),
        (["campaign"], "spa_guided"),
        (["campaign", "spa_plain", "--env", "babyai/fly"], "babyai/fly"),
        (["campaign", "spa_plain", "--set", "conditions=[a]"], "conditions"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent_or_written(rapoa, serve, words, message):
    server = serve()
    code, _, errors = rapoa(*words, "--api-base", server.url)
    assert (code, server.bodies, Path("runs").exists()) == (2, [], False)
    assert any(part in errors for part in message.split("|"))


def test_a_resumed_sweep_repeats_no_trial_and_refuses_another_space(rapoa, serve):
    words = (*SWEEP, "--api-base", serve().url)
    first, more = (rapoa(*words, "--trials", count)[1] for count in (2, 4))
    assert more["trials"][:2] == first["trials"] and len({each["threshold"] for each in more["trials"]}) == 4
    assert more["best"]["value"] == max(each["value"] for each in more["trials"]) and "fresh" in more["best"]
    code, _, errors = rapoa(*words, "--search", "threshold=0..0.5")
    assert code == 2 and "search space" in errors


def test_a_trial_that_was_cut_off_goes_on_with_its_own_settings_and_a_laggard_is_pruned(tmp_path):
    def begun():
        study = Study(tmp_path, parse_space({"threshold": "0..1"}), Record({}, ()), 0)
        study.begin()
        return study

    def work(score):
        for cycle in range(1, 9):
            emit(Best({}, score))
            emit(CycleBegan(cycle))
        return {"score": score}

    assert begun().ask(0) == begun().ask(0)
    study = begun()
    for number, score in enumerate([0.5, 0.6, 0.1, 0.7, 0.8, 0.2, 0.9]):
        study.ask(number)
        study.tell(number, pruning(tmp_path, number, lambda score=score: work(score)).get("score"))
    assert [trial.number for trial in study.ended if trial.state.name == "PRUNED"] == [5]


def test_a_failed_job_does_not_stop_a_campaign_and_status_says_so(rapoa, serve):
    Path("mine.yaml").write_text(
        "tasks: babyai/goto, babyai/pickup\noptimizer: none\nprices: {scripted: [1000, 1000]}\n"
        "conditions:\n  split: {}\n  whole: {agent: robust-cot}\n"
    )
    broken = [True]

    def answer(body):
        failing = broken and "<|ACTION|>" in str(body) and "Mission: pick" in str(body)
        return refusal(500, "down") if failing else scripted_answer(body)

    words = ("campaign", "mine.yaml", *SMALL, "--api-base", serve(answer).url, "--patience", 0, "--json")
    code, result, _ = rapoa(*words)
    assert (code, len(result["results"]), list(result["failed"])) == (3, 3, ["whole-babyai-pickup-0"])
    (state,) = rapoa("status", "run", "--json")[1]["runs"]
    assert state["states"] == {"done": 3, "failed": 1} and state["cost"] == pytest.approx(state["tokens"] / 1000)
    broken.clear()
    assert rapoa(*words)[0] == 0 and "4 done" in rapoa("status", "run")[1]


def test_one_cap_holds_for_all_the_jobs(rapoa, serve):
    server = serve()
    words = ("--api-base", server.url, "--max-tokens", 9000, "--set", "sampling={max_tokens: 512}", "--json")
    code, result, _ = rapoa("campaign", "baselines", *SMALL, *words)
    assert {(body["temperature"], body["max_tokens"]) for body in server.bodies} == {(0.6, 512)}
    assert code == 3 and server.bodies and result["failed"]
    assert sum(scripted_answer(body).body["usage"]["total_tokens"] for body in server.bodies) <= 9000


def test_status_gives_the_time_left_and_notices_a_job_that_has_gone_silent():
    Path("run/jobs/a").mkdir(parents=True)
    Path("run/plan.json").write_text(json.dumps({"format": 1, "kind": "campaign", "jobs": ["a", "b"], "expected": 2}))
    beat = {"format": 1, "state": "running", "done": 0.5, "calls": 1, "tokens": 1, "cost": 0, "seconds": 60}
    for age, states, left in ((0, {"running": 1, "waiting": 1}, 180), (600, {"stopped": 1, "waiting": 1}, None)):
        Path("run/jobs/a/status.json").write_text(json.dumps(beat | {"updated": time.time() - age}))
        found = status.survey(Path("run"))
        assert (found["states"], found["left"]) == (states, left)


def test_the_shipped_campaigns_have_the_papers_sizes(rapoa):
    jobs = {"spa_guided": 25, "spa_plain": 25, "balrog": 60, "threshold_sweep": 40, "baselines": 30}
    assert set(jobs) <= set(shipped())
    for name, count in jobs.items():
        estimate = rapoa("campaign", name, "--dry-run", "--cycles", 0, "--json")[1]
        assert estimate["episodes"] == count * (120 if name == "baselines" else 20 + 2 * 120)


def test_a_hidden_bar_survives_another_job_that_clears_the_list_of_bars():
    with hushed():
        bar = tqdm.__new__(tqdm)
        tqdm._instances.clear()
        bar.__init__(range(3))
        assert list(bar) == [0, 1, 2] and bar.disable
