import random
import re

import dspy
import pytest
from dspy import lm15
from rapoa.envs import episodes
from rapoa.envs.games.vault import LEVERS
from rapoa.metrics import episode_return
from rapoa.optimizers import ACON, RAPOA, evaluate
from rapoa.optimizers.acon.hindsight import Attempt, cases_of, excerpt, habits_of
from rapoa.optimizers.core.selection import select
from rapoa.programs import Chat, Outage, RobustCoT, Step, compressed, load_agent
from rapoa.programs.compression.guidelines import Compressed
from rapoa.programs.runtime.instructions import prompts_of

from tests.benchmarks import forgetting
from tests.fakes.compressing import imitating, steady
from tests.fakes.scripted import scripted_lm

ENV = "vault/default?rooms=4"
TRAIN, FRESH = episodes(ENV, range(24)), episodes(ENV, range(500, 506))
SHORT_REPLIES = {"analyzer_tokens": 100, "mutator_tokens": 300}


def naive(kind="history", threshold=100, **settings):
    return compressed(RobustCoT(), kind, history_threshold=threshold, observation_threshold=30, **settings)


def using(script=forgetting.reply):
    return dspy.context(lm=scripted_lm(script, whole=True))


@pytest.mark.parametrize("kind", ["history", "observation"])
def test_the_naive_guideline_forgets_and_the_learned_one_keeps_the_fact_in_fewer_tokens(kind):
    with using(steady):
        optimizer = ACON(episode_return, tasks=6, candidates=2, analyses=1, screened=2)
        learned = optimizer.compile(naive(kind), trainset=TRAIN[:6], valset=TRAIN[6:14])
        before, after = (evaluate(each, FRESH, episode_return).figures for each in (naive(kind), learned))
    assert before["success_rate"] < 0.8 and after["success_rate"] == 1
    assert after["agent_tokens"] < before["agent_tokens"]
    result, accepted = optimizer.result, [each for each in optimizer.lineage if each.verdict == "accepted"]
    assert result.improved and result.result_score == 1 and forgetting.QUOTE in result.diff
    assert len(result.origins) == len(accepted) and accepted[-1].builds_on == tuple(e.number for e in accepted[:-1])
    screened_out = [each for each in optimizer.lineage if each.statistics.get("facts_kept") == 0]
    assert screened_out and not any("episodes" in each.statistics for each in screened_out)


def test_demonstrations_teach_a_compressor_to_carry_several_facts_and_are_saved():
    agent, seeds = compressed(Chat(), history_threshold=100), episodes("gates/default?rooms=5", range(14))
    with using(imitating):
        optimizer = ACON(episode_return, stages="ut", candidates=1, screened=2)
        optimizer.compile(agent, trainset=seeds[:4], valset=seeds[4:10]).save("agent.json")
        learned = load_agent("agent.json")
        assert [evaluate(each, seeds[10:], episode_return).scores for each in (agent, learned)] == [[0] * 4, [1] * 4]
    demos = learned.history_compressor.demos
    assert any(demo["prev_summary"] and demo["prev_summary"] + "\nChalk" in demo["reply"] for demo in demos)
    assert optimizer.result.examples == 6 and "demonstrations" in optimizer.result.origins[0]


def test_a_guideline_that_helps_only_on_the_tasks_of_the_search_is_not_returned():
    with using(steady):
        optimizer = ACON(episode_return, stages="ut", candidates=2, screened=2)
        short = episodes("vault/default?rooms=2", range(100, 104))  # in which nothing is compressed
        result = optimizer.compile(naive(threshold=200), trainset=episodes("vault/default", range(5)), valset=short)
    assert "accepted" in [each.verdict for each in optimizer.lineage]
    assert prompts_of(result) == prompts_of(naive()) and not optimizer.result.improved
    assert "passed 4 of 4 unseen tasks against 4" in optimizer.result.reason


def test_a_guideline_that_passes_nothing_is_not_accepted_for_its_brevity():
    def script(system, conversation, seed):
        if "<|ACTION|>" in system:
            return "<|ACTION|>pull red<|END|>"
        return forgetting.reply(system, conversation, seed).replace(forgetting.QUOTE, forgetting.BRIEF)

    hopeless = [each for each in TRAIN if random.Random(each.seed).choice(LEVERS) != "red"]
    with using(script):
        optimizer = ACON(episode_return, stages="ut", tasks=4, candidates=6, screened=0)
        optimizer.compile(naive(), trainset=hopeless)
    assert min(each.statistics.get("relative_tokens", 1) for each in optimizer.lineage) < 1
    assert "accepted" not in [each.verdict for each in optimizer.lineage]
    assert "no task was passed, even without compression" in optimizer.result.reason


def test_unusable_guidelines_are_refused_one_without_slots_follows_them_and_requests_differ():
    asked = []

    def script(system, conversation, seed):
        if "NEW GUIDELINE:" not in system:
            return "" if "Write the request" in system else forgetting.reply(system, conversation, seed)
        asked.append(conversation)
        return "CHANGE: x.\nNEW GUIDELINE: " + ["{{ task }}", "Sum it up.", "{% loop %}"][len(asked) % 3]

    with using(script):
        optimizer = ACON(episode_return, stages="ut", candidates=6, demonstrations=0, max_episodes=26, num_threads=1)
        result = optimizer.compile(naive(), trainset=TRAIN)
    assert len(set(asked)) == 3 and optimizer.played <= 26 and prompts_of(result) == prompts_of(naive())
    (played,) = [each for each in optimizer.lineage if each.verdict != "refused"]
    assert played.prompts["history_compressor"].endswith("{{ history }}\n\nSum it up.")


@pytest.mark.parametrize(("cap", "improved"), [(9_000, False), (120_000, True)])
def test_under_a_cap_the_result_is_confirmed_or_is_the_start(cap, improved):
    with using(steady):
        optimizer = ACON(episode_return, max_tokens=cap, candidates=2, screened=2, analyses=1, **SHORT_REPLIES)
        result = optimizer.compile(naive(reply_tokens=100), trainset=episodes(ENV, range(100)))
    assert optimizer.result.improved == improved == (prompts_of(result) != prompts_of(naive()))
    assert optimizer.usage.prompt_tokens + optimizer.usage.completion_tokens <= cap
    assert optimizer.result.examples >= 8 if improved else "aise it" in optimizer.result.reason


@pytest.mark.parametrize("role", ["reflection_lm", "analyzer_lm"])
def test_a_lone_helper_gets_every_question_and_is_shown_where_the_fact_was_lost(role):
    asked = []
    helper = scripted_lm(lambda *request: asked.append(request[1]) or forgetting.reply(*request), whole=True)
    with using():
        optimizer = ACON(episode_return, stages="ut", candidates=2, screened=1, max_episodes=8, **{role: helper})
        optimizer.compile(naive(), trainset=episodes("vault/default?rooms=12", range(10)))
    shown = [question for question in asked if "Hindsight:" in question]
    assert shown and all(re.search(r"(?s)Room 1 .*It dropped 'A scrap of paper", each) for each in shown)
    assert any("Findings:" in each for each in asked) and any('"pull the ___ lever"' in each for each in asked)


def attempt(actions, *compressions):
    """Each compression is its step, previous summary, history and result."""
    calls = [
        Compressed("history_compressor", at, {"task": "Pay Ida.", "prev_summary": before, "history": text}, result)
        for at, before, text, result in compressions
    ]
    return Attempt(("bank", 0), not calls, [Step(scene="", action=action) for action in actions], calls)


def test_hindsight_finds_where_each_of_several_facts_disappeared_in_a_long_episode():
    idle, noise = ["wait"] * 60, "USER: Nothing happens here.\n" * 400
    blob = '{"id": 1, ' * 500 + '"iban": "DE44500"' + ', "x": 2' * 500
    good = attempt([*idle, "login(pin=4711)", "pay(to='DE44500', note='Ida')", "tip(amount=35)"])
    bad = attempt(
        [*idle, "login(pin=4711)", "pay(to='?', note='Ida')"],
        (10, "", f"{noise}USER: Hello Ida. Your PIN is 4711. A tip of 35 is usual.", "PIN 4711, tip 35"),
        (20, "PIN 4711, tip 35", f"{noise}USER: {blob}", "PIN 4711, iban DE44500"),
        (30, "PIN 4711, iban DE44500", noise, "PIN 4711"),
    )
    cases = list(cases_of("history_compressor", bad, good, habits_of([good, bad, attempt(["wait", "login(pin=9)"])])))
    assert [[set(fact.words) for fact in case.facts] for case in cases][1] == [{"4711"}, {"tip", "35"}, {"de44500"}]
    assert [[min(fact.words) for fact in case.lost] for case in cases] == [[], ["35"], ["de44500"]]
    assert (
        cases[2].score("4711 DE44500") == pytest.approx(2 / 3) and "tip of 35" in cases[2].call.inputs["prev_summary"]
    )
    shown = excerpt(cases[1].call.inputs["history"], cases[1].facts, 500)
    assert "DE44500" in shown and len(shown) < 530
    assert cases[0].score(cases[0].call.inputs["history"]) == cases[0].score("") == 0  # these compress nothing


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


def test_an_outage_while_screening_is_no_score_and_can_be_caught():
    def script(system, conversation, seed):
        if "What now?" in conversation:
            raise lm15.ServerError("down")
        return steady(system, conversation, seed)

    with using(script), pytest.raises(Outage) as caught:
        ACON(episode_return, tasks=4, candidates=1).compile(naive(), trainset=TRAIN)
    assert isinstance(caught.value, Exception)
