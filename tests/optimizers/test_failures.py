"""One bad example does not end a run, and no score is what it only seems."""

import pickle

import dspy
import pytest
from dspy import lm15
from rapoa.envs import episodes
from rapoa.external.tracking.journal import Journal
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, Rival, evaluate
from rapoa.optimizers.core.evaluation import level
from rapoa.optimizers.core.events import Noted, listening
from rapoa.optimizers.core.failing import TooManyErrors
from rapoa.programs import SPA, BadInput, Outage
from rapoa.programs.runtime.context import using

from tests.fakes import helpdesk
from tests.fakes.helpdesk import RULE, right, tags, tickets

START = dspy.Predict("ticket -> desk")


class Strict(dspy.Module):
    def __init__(self):
        self.route = START.deepcopy()

    def forward(self, ticket):
        return dspy.Prediction(desk=helpdesk.DESKS[helpdesk.DESKS.index(self.route(ticket=ticket).desk)])


def spoiling(fault, where="refund 2<"):
    def script(system, question, seed):
        if where not in question.replace("\n", ""):
            return helpdesk.reply(system, question)
        if isinstance(fault, Exception):
            raise fault
        return fault

    return script


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lm15.ContextLengthError("too long"), "does not fit the model's context"),
        (lm15.InvalidRequestError("stopped by the content management policy"), "content filter"),
        (tags(desk="sales"), "ValueError: tuple.index(x): x not in tuple (" + __file__),
    ],
)
def test_a_bad_example_fails_alone_and_is_named_with_its_cause(model, fault, cause):
    model(spoiling(fault))
    events = []
    with listening(events.append):
        found = evaluate(Strict(), tickets(4), right)
    assert [each.failed for each in found.rollouts] == [False, False, True, False] and cause in found.rollouts[2].error
    (note,) = [event.text for event in events if isinstance(event, Noted)]
    assert "refund 2" in note and cause in note and found.figures["failure_rate"] == 0.25


@pytest.mark.parametrize("score", [lambda: 1 / 0, lambda: float("nan"), lambda: None])
def test_a_metric_may_fail_on_as_many_examples_as_max_errors(model, score):
    model(helpdesk.reply)

    def metric(gold, prediction):
        return score() if gold.desk == "billing" else 1

    assert evaluate(START, tickets(6), metric, max_errors=3, inference_seeds=(1, 2)).scores == [0, 1] * 3
    with pytest.raises(TooManyErrors, match=r"3 examples failed.*refund 4.*In the metric"):
        evaluate(START, tickets(6), metric, max_errors=2)
    with pytest.raises(TooManyErrors, match="all of them"):
        evaluate(START, tickets(1), metric)


def test_the_errors_of_a_bad_candidate_do_not_end_a_run_whose_start_is_fine(model):
    model(lambda system, *_: tags(desk="sales" if RULE in system else "support"))
    optimizer = RAPOA(right, proposer=helpdesk.proposer, cycles=1, max_errors=1, max_episodes=60)
    optimizer.compile(Strict(), trainset=tickets(40))
    assert [each.verdict for each in optimizer.lineage] == ["rejected"] and not optimizer.result.improved


def test_an_outage_is_no_score_even_if_the_program_catches_it_and_the_caller_can(model):
    class Careless(Strict):
        def forward(self, ticket):
            try:
                return self.route(ticket=ticket)
            except BaseException:
                return dspy.Prediction(desk="support")

    model(spoiling(lm15.ServerError("down")))
    with pytest.raises(Exception, match="down") as raised:
        evaluate(Careless(), tickets(4), right)
    assert isinstance(raised.value, Outage) and raised.value.__reduce__()[1][0] is Outage and pickle.dumps(raised.value)


def cost(gold, prediction):
    return -1 - len(gold.ticket) * (not right(gold, prediction))


@pytest.mark.parametrize(
    "make",
    [
        lambda: RAPOA(cost, proposer=helpdesk.proposer, cycles=1, max_episodes=60),
        lambda: RAPOA(cost, proposer=helpdesk.proposer, cycles=1, protocol="paper"),
        lambda: Rival("gepa", cost, max_episodes=20),
        lambda: Rival("copro", cost, max_episodes=20),
    ],
)
def test_an_edit_that_breaks_parsing_does_not_win_where_no_score_is_positive(model, make):
    model(lambda system, *rest: "In words." if RULE in system else helpdesk.reply(system, *rest))
    optimizer = make()
    assert RULE not in optimizer.compile(START, trainset=tickets(80)).signature.instructions
    assert not optimizer.result.improved


def test_a_failure_scores_below_every_answer_of_the_evaluations_that_are_compared(model):
    model(helpdesk.reply)
    whole = evaluate(START, tickets(4), cost)
    model(spoiling("In words.", "refund"))
    broken = evaluate(START, tickets(4), cost)
    assert broken.scores == [-2, -1, -2, -1]
    level(whole, broken)
    assert broken.scores[0] < min(whole.scores) == -9
    with pytest.raises(BadInput, match="failure_score"):
        evaluate(START, tickets(1), cost)
    assert evaluate(START, tickets(1), right).scores == [0]
    assert evaluate(START, tickets(1), cost, failure_score=-50).scores == [-50]


@pytest.mark.parametrize("scores", [(0.1, 0.9, 1, 0), (1, 3, 5, 2)])
def test_only_full_marks_are_a_win(model, scores):
    model(helpdesk.reply)
    found = evaluate(START, tickets(4), lambda gold, _: scores[int(gold.ticket[-1])])
    assert [each.won for each in found.rollouts] == [False, False, True, False]


def test_a_folder_plays_again_from_its_replies_so_that_a_changed_agent_is_noticed(model, tmp_path, monkeypatch):
    requests, journal, seeds = model(), Journal(tmp_path / "journal.db"), episodes("babyai/goto", [1])
    decide = SPA.decide
    with using(journal=journal):
        (first,) = evaluate(SPA(max_steps=1), seeds, episode_return).rollouts
        monkeypatch.setattr(SPA, "decide", lambda *given: decide(*given) | {"action": "drop"})
        (again,) = evaluate(SPA(max_steps=1), seeds, episode_return).rollouts
    journal.close()
    assert first.trajectory.steps[0].action != again.trajectory.steps[0].action == "drop" and len(requests) == 2
