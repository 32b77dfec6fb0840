"""Any program on a data set, through every command and through `compare`. The model is scripted."""

import json
from pathlib import Path

import dspy
import pytest
from rapoa.experiments import compare
from rapoa.metrics.exact import exact_match
from rapoa.programs import BadInput

from tests.fakes import desks
from tests.fakes.scripted import scripted_lm

SIGNATURE = ("--dataset", "tickets.csv", "--signature", "ticket -> desk", "--instructions", "Name the desk.")
SEARCH = ("--proposer", "tests.fakes.desks:propose", "--max-episodes", 90, "--cycles", 1)


@pytest.fixture(autouse=True)
def asked():
    """The requests that the model has had."""
    desks.write_tickets("tickets.csv", 75)
    requests = []
    with dspy.context(lm=scripted_lm(lambda *request: requests.append(request) or desks.reply(*request), whole=True)):
        yield requests


def test_a_classifier_is_optimized_exported_and_tested_only_on_rows_that_it_never_saw(rapoa, logged):
    code, result, _ = rapoa("optimize", *SIGNATURE, *SEARCH, "--out", "runs/desk", "--json")
    assert code == 0 and result["improved"] and f"+{desks.RULE}" in result["diff"]
    assert result["after"]["mean_return"] == result["result_score"] == 1 and result["examples"] == 15
    assert 0 < result["gain"]["low"] < result["gain"]["mean"] == pytest.approx(1 - result["before"]["mean_return"])
    assert rapoa("export", "desk")[1].strip() == f"Name the desk.\n{desks.RULE}"
    for _ in range(2):
        assert rapoa("export", "desk", "--register", "desk", "--json")[1]["registered"] == {"self": "prompts:/desk/1"}
    assert desks.RULE in logged()[0].load_prompt("desk", 1).template
    again = rapoa("evaluate", *SIGNATURE, "--program", result["program"], "--json")[1]
    assert again["scores"] == [1] * 15

    desks.write_tickets("tickets.csv", 76)
    code, _, errors = rapoa("optimize", *SIGNATURE, *SEARCH, "--out", "runs/desk")
    assert code == 2 and "data" in errors


def test_a_pipeline_is_tested_under_its_own_metric(rapoa):
    desks.write_tickets("test.csv", 3, first=100)
    words = ("--agent", "tests.fakes.desks:Pipeline", "--metric", "tests.fakes.desks:lenient")
    result = rapoa("evaluate", "--dataset", "tickets.csv", "--test-dataset", "test.csv", *words, "--json")[1]
    assert (result["scores"], result["usage"]["calls"]) == ([0.5, 0.5, 1], 6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--signature", "ticket -> team"], "only Ticket, Desk"),
        (["--signature", "text -> desk"], "only Ticket, Desk"),
        (["--signature", "ticket"], "ticket -> desk"),
        ([], "--signature"),
        (["--agent", "spa"], "my_module:Program"),
        (["--agent", "tests.fakes.desks:Pipeline", "--instructions", "Route."], "has 2"),
        ([*SIGNATURE, "--test-dataset", "tickets.csv"], "others to test on"),
        ([*SIGNATURE, "--seeds", "1-3"], "test_seeds is a setting of an environment"),
        ([*SIGNATURE, "--metric", "nowhere:metric"], "cannot be imported"),
        ([*SIGNATURE, "--optimizer", "gepa", "--set", "threshold=0"], "threshold is a setting of rapoa"),
        ([*SIGNATURE, "--optimizer", "arc"], "workflows"),
    ],
)
def test_bad_input_is_refused_before_any_call(rapoa, asked, words, message):
    code, _, errors = rapoa("optimize", "--dataset", "tickets.csv", *words)
    assert (code, asked, Path("runs").exists()) == (2, [], False) and message in errors


def test_a_sweep_names_its_winner_with_its_fresh_score_and_its_trials_never_see_the_test(rapoa):
    words = ("sweep", *SIGNATURE, *SEARCH, "--search", "threshold=2,0.05", "--out", "run")
    code, output, _ = rapoa(*words)
    assert code == 0 and "trial 1 (threshold = 0.05): 1.000 on the fresh examples" in output
    assert "The result is better" in output


def test_a_campaign_transfers_between_data_sets(rapoa):
    desks.write_tickets("more.csv", 10, first=200)
    Path("mine.yaml").write_text(
        "tasks: [tickets.csv, more.csv]\nsignature: ticket -> desk\ntransfer: true\noptimizer: fewshot\n"
    )
    code, result, _ = rapoa("campaign", "mine.yaml", "--json")
    found = [(each["env"], each["transfer_of"], each["mean_return"]) for each in result["results"]]
    assert code == 0 and ("more.csv", "default-tickets.csv-0", 1) in found and len(found) == 4
    assert "desk: logistics" in rapoa("export", "runs/mine/jobs/default-tickets.csv-0")[1]


def test_the_library_compares_as_the_command_does(asked):
    program, examples = dspy.Predict("ticket -> desk"), {"trainset": desks.tickets(30), "testset": desks.tickets(9, 99)}
    options = {"optimizers": ["fewshot"], "run_seeds": [0], "out": "run", **examples}
    found = compare(program, exact_match, **options)
    (result,) = json.loads(json.dumps(found))["results"]
    assert (result["mean_return"], result["gain"]["mean"]) == (1, pytest.approx(2 / 3)) and not program.demos
    assert "fewshot" in str(found) and "+0.667" in str(found) and found["usage"]["calls"] == len(asked)
    with pytest.raises(BadInput, match="threshold is a setting of rapoa"):
        compare(program, exact_match, **options, threshold=0.1)
    with pytest.raises(BadInput, match="fresh"):
        compare(program, exact_match, **options | {"testset": desks.tickets(3)})


def test_a_fault_of_ours_is_no_bad_input(rapoa, monkeypatch):
    def broken(*_, **__):
        raise ValueError("ours")

    monkeypatch.setattr("rapoa.experiments.jobs.play.evaluate", broken)
    with pytest.raises(ValueError, match="ours"):
        rapoa("evaluate", *SIGNATURE)
    code, _, errors = rapoa("compare", *SIGNATURE, "--optimizers", "fewshot", "--run-seeds", 0)
    assert code == 1 and "Traceback" in errors
