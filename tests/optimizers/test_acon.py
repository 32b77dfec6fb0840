import random

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import ACON, RAPOA, evaluate
from rapoa.optimizers.core.selection import select
from rapoa.programs import RobustCoT, compressed

from tests.benchmarks import forgetting
from tests.fakes.scripted import scripted_lm

ENV = "vault/default?rooms=4"
TRAIN, FRESH = episodes(ENV, range(24)), episodes(ENV, range(500, 512))


def naive(kind="history"):
    return compressed(RobustCoT(), kind, history_threshold=100, observation_threshold=30)


def using(script=forgetting.reply):
    return dspy.context(lm=scripted_lm(script, whole=True))


@pytest.mark.parametrize("kind", ["history", "observation"])
def test_the_naive_guideline_forgets_and_the_learned_one_keeps_the_fact_in_fewer_tokens(kind):
    with using():
        optimizer = ACON(episode_return, tasks=16)
        before, after = (
            evaluate(each, FRESH, episode_return).figures
            for each in (naive(kind), optimizer.compile(naive(kind), trainset=TRAIN))
        )
    assert before["success_rate"] < 0.8 and after["success_rate"] == 1
    assert after["agent_tokens"] + after["compressor_tokens"] < before["agent_tokens"] + before["compressor_tokens"]
    assert [each.notes["kind"] for each in optimizer.lineage if each.verdict == "accepted"] == ["ut", "co"]


def test_the_current_guideline_stays_if_no_candidate_beats_it_and_requests_differ():
    asked = []

    def script(system, conversation, seed):
        if "NEW GUIDELINE:" not in system:
            return forgetting.reply(system, conversation, seed)
        asked.append(conversation)
        return (
            "CHANGE: x.\nNEW GUIDELINE: "
            + ["", "Write a very long summary of it all, at length. " * 9, "{% loop %}"][len(asked) % 3]
        )

    with using(script):
        optimizer = ACON(episode_return, stages="ut", max_episodes=30, num_threads=1)
        result = optimizer.compile(naive(), trainset=TRAIN)
    assert len(set(asked)) == 5 and optimizer.played <= 30
    assert result.history_compressor.signature.instructions == naive().history_compressor.signature.instructions
    assert sorted(each.verdict for each in optimizer.lineage) == ["refused"] * 4 + ["rejected"]


def test_rapoa_compiles_a_compressed_agent_even_with_an_edit_that_drops_the_slots():
    def proposer(prompts, evidence, lineage):
        yield {"history_compressor": f"Summarize the history for the agent that plays. {forgetting.QUOTE}."}

    with using():
        result = RAPOA(episode_return, proposer=proposer, cycles=1, max_episodes=60).compile(naive(), trainset=TRAIN)
        assert evaluate(result, FRESH, episode_return).figures["success_rate"] == 1


def test_a_race_mostly_finds_what_playing_everything_finds_with_half_the_episodes():
    rng, outcomes = random.Random(0), {True: [], False: []}
    for _ in range(200):
        rates = [0.4, *(rng.choice([0.2, 0.4, 0.4, 0.85]) for _ in range(5))]
        incumbent, *table = ([float(rng.random() < rate) for _ in range(40)] for rate in rates)
        for raced, found in outcomes.items():
            choice = select(
                incumbent, table, lambda some, places: [[row[at] for at in places] for row in some], raced=raced
            )
            found.append((rates[0 if choice.winner is None else choice.winner + 1], sum(map(len, choice.values))))
        budget = rng.randrange(60)
        limited = select(
            incumbent, table, lambda some, places: [[row[at] for at in places] for row in some], budget=budget
        )
        assert sum(map(len, limited.values)) <= budget
    (raced_rate, raced_cost), (full_rate, full_cost) = (
        map(sum, zip(*found, strict=True)) for found in outcomes.values()
    )
    assert raced_cost < full_cost / 2 and raced_rate > 0.95 * full_rate


def test_the_analyzer_is_shown_the_sentence_that_was_lost():
    asked = []
    with using(lambda *request: asked.append(request[1]) or forgetting.reply(*request)):
        ACON(episode_return, stages="ut", tasks=4, candidates=1).compile(naive(), trainset=TRAIN)
    clues = [question.rpartition("Hindsight:")[2] for question in asked if "Hindsight:" in question]
    assert clues and all(
        "At step 5" in clue and "A scrap of paper" in clue and "There is" not in clue for clue in clues
    )
