"""What every optimizer promises. The models are scripted."""

import functools
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import dspy
import numpy as np
import pytest
from dspy import lm15
from rapoa.envs import episodes
from rapoa.external.tracking.journal import Journal
from rapoa.metrics import answer_correct, episode_return
from rapoa.optimizers import ACON, ARC, RAPOA, Rival
from rapoa.optimizers.baselines.rivals import RIVALS
from rapoa.optimizers.core.candidates import fingerprint
from rapoa.optimizers.core.events import Finished, Played, listening
from rapoa.programs import Outage, RobustCoT, Workflow, compressed
from rapoa.programs.runtime import encoders
from rapoa.programs.runtime.context import using

from tests.benchmarks import configuring
from tests.fakes import helpdesk
from tests.fakes.compressing import steady
from tests.fakes.scripted import scripted_lm


class Entrant(NamedTuple):
    optimizer: Callable
    student: Callable = lambda: dspy.Predict("ticket -> desk")
    trainset: Callable = lambda: helpdesk.tickets(40)
    script: Callable = helpdesk.reply
    budget: int = 24


rapoa = functools.partial(RAPOA, helpdesk.right, proposer=helpdesk.proposer)
ENTRANTS = {
    "race": Entrant(functools.partial(rapoa, cycles=1), budget=60),
    "paper": Entrant(functools.partial(rapoa, cycles=1, protocol="paper", bag_size=6, pool_size=6), budget=40),
    "acon": Entrant(
        functools.partial(ACON, episode_return, tasks=3, candidates=1, analyses=1, stages="ut", analyzer_tokens=100),
        lambda: compressed(RobustCoT(), "history", history_threshold=100),
        lambda: episodes("vault/default?rooms=4", range(10)),
        steady,
    ),
    "arc": Entrant(
        functools.partial(ARC, answer_correct), Workflow, lambda: configuring.questions(40, 2), configuring.reply, 48
    ),
    **{name: Entrant(functools.partial(Rival, name, helpdesk.right, mutator_tokens=100)) for name in RIVALS},
}
QUICK = ("race", "bootstrap", "fewshot")
everyone = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in ENTRANTS]
)


class Run:
    def __init__(self, name, calls_before_outage=None, **settings):
        entrant, self.tokens, self.events = ENTRANTS[name], [], []

        def script(system, question, seed):
            if len(self.tokens) == calls_before_outage:
                raise lm15.ServerError("down")
            text = entrant.script(system, question, seed)
            self.tokens.append(len(system + question) // 4 + len(text) // 4)
            return text

        self.student = entrant.student()
        self.optimizer = entrant.optimizer(max_episodes=entrant.budget, **{"num_threads": 1} | settings)
        with dspy.context(lm=scripted_lm(script, whole=True)), listening(self.events.append):
            self.program = self.optimizer.compile(self.student, trainset=entrant.trainset())
        self.outcome = fingerprint(self.program), self.optimizer.result, self.optimizer.played


plain = functools.cache(Run)


@pytest.fixture(autouse=True)
def words_for_an_embedder(request, monkeypatch, name):
    if name == "arc" and request.node.get_closest_marker("slow"):
        pytest.importorskip("torch")
        monkeypatch.setattr(encoders, "embed", lambda text, _: np.eye(8)[sum(text[:4].encode()) % 8])
        monkeypatch.setattr(encoders, "embedder", lambda _: None)


@everyone
def test_it_plays_within_its_budget_and_counts_it_all(name):
    run = plain(name)
    played = sum(isinstance(event, Played) for event in run.events)
    assert played == run.optimizer.played <= ENTRANTS[name].budget and (played > 0) == (name != "fewshot")
    assert (run.optimizer.usage.calls, run.optimizer.tokens) == (len(run.tokens), sum(run.tokens))


@everyone
def test_the_student_is_untouched_and_the_result_describes_what_is_returned(name):
    run = plain(name)
    result, start = run.optimizer.result, ENTRANTS[name].student()
    assert run.student.dump_state() == start.dump_state() and not run.student._compiled
    assert type(run.program) is type(start) and run.program is not run.student and "forward" not in vars(run.program)
    assert result.improved == bool(result.diff) == (fingerprint(run.program) != fingerprint(start)) and result.reason
    assert [event.result for event in run.events if isinstance(event, Finished)] == [result]


@everyone
def test_threads_change_nothing(name):
    assert Run(name, num_threads=8).outcome == plain(name).outcome


@everyone
def test_a_cap_holds(name):
    cap = max(1, sum(plain(name).tokens) // 2)
    run = Run(name, max_tokens=cap, num_threads=8)
    assert sum(run.tokens) <= cap and (run.tokens or cap < 2000)
    assert run.optimizer.result.improved == (fingerprint(run.program) != fingerprint(run.student))


@everyone
def test_an_outage_is_an_exception_and_the_run_resumes_without_paying_twice(name, tmp_path):
    whole = plain(name)
    paid = len(whole.tokens) // 2
    with closing(Journal(tmp_path / "journal.db")) as journal, using(journal=journal):
        if paid:
            with pytest.raises(Exception, match="down") as raised:
                Run(name, calls_before_outage=paid)
            assert isinstance(raised.value, Outage)
        resumed = Run(name)
    assert resumed.outcome == whole.outcome and len(resumed.tokens) == len(whole.tokens) - paid


@pytest.mark.parametrize("name", ["race", "acon", "arc", "gepa"])
def test_its_keywords_are_its_settings(name):
    optimizer = ENTRANTS[name].optimizer()
    (options,) = type(optimizer).__init__.__annotations__["settings"].__args__
    assert options.__optional_keys__ == type(optimizer.settings).model_fields.keys()
