"""Every call of a run is counted, capped and journalled. These also fail if what `internals` relies on changes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import dspy
import numpy as np
import pytest
from dspy import lm15
from rapoa.external.tracking.journal import Journal
from rapoa.optimizers import RAPOA, evaluate
from rapoa.programs import BudgetSpent
from rapoa.programs.runtime import internals
from rapoa.programs.runtime.allowance import Allowance
from rapoa.programs.runtime.context import current, using
from rapoa.programs.runtime.digest import digest

from tests.fakes import helpdesk
from tests.fakes.helpdesk import right, tickets
from tests.fakes.scripted import scripted_lm


def in_pool(kind):
    def way(ask, ticket):
        with kind(2) as pool:
            return next(iter(pool.map(lambda _: ask(ticket=ticket), range(1))))

    return way


WAYS = {
    "acall": lambda ask, ticket: asyncio.run(ask.acall(ticket=ticket)),
    "syncify": lambda ask, ticket: dspy.syncify(ask.deepcopy())(ticket=ticket),
    "executor": in_pool(ThreadPoolExecutor),
    "threads": in_pool(ThreadPool),
    "text": lambda ask, ticket: dspy.Prediction(desk=ask.lm(ticket * 20)[0]),
}


class Program(dspy.Module):
    def __init__(self, way, lm):
        self.way, self.ask = way, dspy.Predict("ticket -> desk")
        self.ask.lm = lm

    def forward(self, ticket):
        return self.way(self.ask, ticket)


def counting():
    """An LM, and the tokens of each of its calls."""
    spent = []

    def script(system, question, seed):
        text = helpdesk.reply(system, question) or "support"
        spent.append(len(system + question) // 4 + len(text) // 4)
        return text

    return scripted_lm(script), spent


@pytest.mark.parametrize("way", [*WAYS, "judge"])
def test_a_call_is_counted_journalled_and_capped(way, tmp_path):
    (lm, spent), (judge, judged) = counting(), counting()
    program = Program(WAYS.get(way, lambda ask, ticket: ask(ticket=ticket)), lm)

    def metric(gold, prediction):
        with dspy.context(lm=judge):
            return way != "judge" or bool(dspy.Predict("answer -> verdict")(answer=prediction.desk).verdict)

    with using(journal=(journal := Journal(tmp_path / "journal.db"))):
        first, again = (evaluate(program, tickets(3), metric) for _ in range(2))
    journal.close()
    assert first.usage.calls == again.usage.reused == len(spent + judged) == 3 + 3 * (way == "judge")
    assert first.usage.tokens == sum(spent + judged) == sum(each.usage.tokens for each in first.rollouts)
    assert way == "text" or [len(each.trace) for each in first.rollouts] == [1, 1, 1]
    before = sum(spent + judged)
    with using(allowance=Allowance(2500, None, None)), pytest.raises(BudgetSpent):
        evaluate(program, tickets(60), metric)
    assert 0 < sum(spent + judged) - before <= 2500


def test_a_proposers_own_call_is_counted():
    (lm, spent), (own, asked) = counting(), counting()

    def proposer(prompts, evidence, lineage):
        yield {"ask": f"Name the desk. It may be {own('Advise me.', n=2)[1]}."}

    optimizer = RAPOA(right, proposer=proposer, cycles=1, max_episodes=20)
    optimizer.compile(Program(WAYS["acall"], lm), trainset=tickets())
    assert asked and optimizer.usage.calls == len(spent + asked)


def test_threads_are_left_alone_outside_a_run_and_after_it():
    (lm, spent), ended, found = counting(), threading.Event(), []
    with ThreadPoolExecutor(1) as pool:

        def way(ask, ticket):
            found.append(threading.Thread(target=lambda: ended.wait() and found.append(current().scope)))
            found[0].start()
            return pool.submit(ask, ticket=ticket).result()

        usage = evaluate(Program(way, lm), tickets(1), right).usage
        assert pool.submit(lm, "Hello").result() == ["support"]
    ended.set()
    found[0].join()
    assert (usage.calls, len(spent), found[1]) == (1, 2, None)


def test_a_reply_that_the_cap_cut_is_no_answer():
    class Endless:
        def complete(self, request):
            usage = lm15.Usage(10, request.config.max_tokens)
            return lm15.Response(None, request.model, lm15.Message.assistant("<desk>x</desk>"), "length", usage)

    program = Program(WAYS["acall"], dspy.LM("endless", model_type="chat", engine=Endless()))
    with using(allowance=Allowance(6000, None, None)), pytest.raises(BudgetSpent):
        evaluate(program, tickets(1), right)


def test_requests_and_replies_have_the_form_that_journals_hold():
    request = lm15.Request("m", (lm15.Message.user("Hi"),), system="Be brief.", config=lm15.Config(temperature=0))
    message = {"role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    expected = {"model": "m", "messages": [message], "system": "Be brief.", "config": {"temperature": 0}}
    assert internals.request_as_data(request) == expected
    stored = {"model": "m", "message": message | {"role": "assistant"}, "finish_reason": "stop"}
    assert internals.response_as_data(internals.response_from_data(stored)).items() >= stored.items()


class Opaque:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.insert(np.zeros(5000), 2500, n),
        lambda n: dspy.Image(f"data:image/png;base64,AAA{n}"),
        lambda n: dspy.Example(rows=[np.insert(np.zeros(5000), 2500, n)]),
        lambda n: {(1, 2): n, "b": {n, "x"}},
        lambda n: dspy.Reasoning(content=f"Step {n}."),
        lambda n: dspy.Tool(lambda: n),
        Opaque,
    ],
)
def test_a_digest_is_of_all_the_content_and_of_nothing_else(make):
    first, same, other = make(1), make(1), make(2)
    assert digest(first) == digest(same) != digest(other)
