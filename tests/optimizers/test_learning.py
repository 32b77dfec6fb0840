"""Hindsight and the built-in proposers, on scripted models."""

import random

import dspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapoa.envs import episodes
from rapoa.metrics import episode_return, exact_match
from rapoa.optimizers import RAPOA, Proposal, evaluate
from rapoa.optimizers.core.events import Played, listening
from rapoa.optimizers.rapoa.hindsight import explorer, rewards
from rapoa.optimizers.rapoa.hindsight.calls import calls_for
from rapoa.optimizers.rapoa.hindsight.search import Search, _shortest_win
from rapoa.optimizers.rapoa.proposers.mining import mine
from rapoa.programs import SPA, LeanAdapter

from tests.benchmarks import many_rules
from tests.fakes import games

DESKS = {"kettle": "oak", "lamp": "oak", "phone": "elm", "radio": "elm", "sofa": "ash", "stool": "ash"}
TICKETS = [
    dspy.Example(ticket=f"{opening} my {thing}.", desk=desk).with_inputs("ticket")
    for opening in ("Mend", "Fetch", "I lost", "Bill me for", "Where is", "Paint", "Insure", "I love")
    for thing, desk in DESKS.items()
]


def compile_game(name, **settings):
    optimizer, env, played = RAPOA(episode_return, max_episodes=120, **settings), f"tests.fakes.games:{name}", []
    trainset = episodes(env, range(200))
    games.Sorting.resets = 0
    with listening(lambda event: isinstance(event, Played) and played.append(event.rollout)):
        agent = optimizer.compile(games.Player(), trainset=trainset)
    resets = games.Sorting.resets
    return optimizer, evaluate(agent, episodes(env, range(900, 920)), episode_return), played, resets


@pytest.mark.parametrize("name", ["Sorting", "Fatal", "Late", "Scales", "Journey"])
def test_rules_are_learned_from_rewards_alone_and_exploring_counts(model, name):
    model(games.follow)
    optimizer, fresh, played, resets = compile_game(name)
    assert fresh.figures["success_rate"] >= 0.8 and len(played) < resets == optimizer.played <= 120
    assert "mined from the rewards" in optimizer.result.origins[0] and len(optimizer.result.diff.splitlines()) < 20


def test_exploring_is_free_only_if_the_game_says_so_and_needs_a_list_of_actions(model):
    model(games.follow)
    optimizer, _, played, resets = compile_game("Free")
    assert optimizer.played == len(played) < 120 < resets
    optimizer, _, played, resets = compile_game("Unlisted")
    assert optimizer.played == len(played) == resets - 1  # one look at what it offers


def test_exploring_tries_what_a_confident_fit_has_ruled_out(monkeypatch):
    class Sure:
        actions = ("feed", "mist")

        def __init__(self, episodes):
            pass

        def advantages(self, texts, wary):
            return [[1, 0]], [[0, 0]]

    monkeypatch.setattr(explorer, "Values", Sure)
    source = rewards.Rewards(4, random.Random(0))
    source.explore(episodes("greenhouse/default", range(300)), 300, None)
    assert {step.action for path in source.explorer.paths[-20:] for step in path.steps if step.reward} == {
        "feed",
        "mist",
        "shade",
        "wait",
    }


def test_an_edit_that_takes_no_more_steps_right_costs_no_episode(model):
    model(lambda system, question, seed: "none" if "Request:" in question else "east")
    optimizer, _, played, _ = compile_game("Sorting", cycles=1)
    assert optimizer.lineage and all("labelled steps right" in each.reason for each in optimizer.lineage)
    assert len({str(rollout.prompts) for rollout in played}) == 1 and not optimizer.result.improved


def test_a_rule_that_screening_cannot_see_still_reaches_the_race(model):
    model(lambda system, question, seed: f"Mind the harbour {seed}." if "Request:" in question else "east")
    optimizer, _, _, _ = compile_game("Free")
    verdicts = [each.verdict for each in optimizer.lineage if "origin" in each.notes]
    assert verdicts[:3] == ["refused"] * 3 and "rejected" in verdicts


def test_a_batch_of_refused_edits_does_not_end_the_search(model):
    def proposer(prompts, evidence, lineage):
        if not lineage:
            return [Proposal({"self": f"Try the {name} desk."}, flaw="It failed.") for name in ("oak", "elm", "ash")]
        return [{"self": f"{prompts['self']} Think."}] * (len(lineage) == 3)

    model(games.follow)
    optimizer = RAPOA(exact_match, proposer=proposer, max_episodes=200)
    with dspy.context(adapter=LeanAdapter()):
        optimizer.compile(dspy.Predict("ticket -> desk"), trainset=TICKETS)
    assert [each.cycle for each in optimizer.lineage] == [1, 1, 1, 2]


def test_of_the_forms_of_mined_rules_the_one_that_the_model_follows_best_is_kept(model):
    def fussy(system, question, seed):
        """Slips on one port in four when rules are arrows, and never when they are sentences."""
        if "If the text has" not in system:
            return "north" if "Oslo" in question and "->" in system else games.follow(system, question)
        rules = system.replace("If the text has ", "").replace(", reply ", " -> ").replace(" and ", ", ")
        return games.follow(rules.replace(".", "").replace('"', ""), question)

    model(fussy)
    optimizer, fresh, _, _ = compile_game("Sorting")
    assert "If the text has" in optimizer.result.diff and fresh.figures["success_rate"] == 1


def test_no_model_is_asked_to_reflect_on_failures_that_are_mended(model):
    requests = model(games.follow)
    optimizer, fresh, _, _ = compile_game("Sorting")
    assert fresh.figures["success_rate"] == 1 and len(optimizer.lineage) == 1
    assert not any("Request:" in question for _, question, _ in requests)


def test_labels_give_rules_and_demonstrations_that_are_never_judged_on_themselves(model):
    requests = model(games.follow)
    optimizer, played = RAPOA(exact_match, max_episodes=80), []
    with dspy.context(adapter=LeanAdapter()), listening(lambda e: isinstance(e, Played) and played.append(e.rollout)):
        result = optimizer.compile(dspy.Predict("ticket -> desk"), trainset=TICKETS)
    assert all(games.follow(result.signature.instructions, thing) == desk for thing, desk in DESKS.items())
    shown = {demo["ticket"] for demo in result.demos}
    assert shown and not shown & {each.example.ticket for each in played if each.prompts != played[0].prompts}
    unseen = {each.example.ticket for each in played[-16:]}
    assert not any(ticket in question for ticket in unseen for _, question, _ in requests if "Request:" in question)


def test_a_users_proposer_has_hindsight_and_may_add_demonstrations(model):
    def proposer(prompts, evidence, lineage):
        lesson = evidence.lessons[0]
        yield Proposal({}, demos={name: [demo] for name, demo in evidence.calls(lesson).items()})

    class Copying(dspy.Module):
        def __init__(self):
            self.ask = dspy.Predict("ticket -> desk")

        def forward(self, ticket):
            return dspy.Prediction(desk=DESKS[ticket.split()[-1][:-1]] if self.ask.demos else "")

    optimizer = RAPOA(exact_match, proposer=proposer, cycles=1, max_episodes=60)
    (demo,) = optimizer.compile(Copying(), trainset=TICKETS).ask.demos
    assert DESKS[demo.ticket.split()[-1][:-1]] == demo.desk and demo.ticket in optimizer.result.diff


@pytest.mark.parametrize(
    "preamble",
    [
        "Here are the lines:\n",
        "Request: Write the lines to add.\nTo improve the module:\n",
        "Instruction to be added: ",
        "**Rules to add:**\n",
        "The new instructions are:\n",
    ],
)
def test_what_a_reflection_says_about_itself_stays_out_of_the_prompt(model, preamble):
    rule = "When asked to add: send it to the oak desk."
    model(lambda system, question, seed: preamble + rule if "Request:" in question else "?")
    optimizer = RAPOA(exact_match, max_episodes=40, cycles=1)
    with dspy.context(adapter=LeanAdapter()):
        optimizer.compile(dspy.Predict("ticket -> desk"), trainset=TICKETS)
    assert [each.notes["change"] for each in optimizer.lineage if "origin" in each.notes] == [rule]


def test_no_rule_rests_on_an_article_or_a_preposition():
    kinds = {"A bill for the": "oak", "Sums for my": "oak", "Mend the": "elm", "Paint my": "elm"}
    cases = [(f"{opening} {thing}.", (desk,)) for opening, desk in kinds.items() for thing in DESKS]
    phrases = {clue.phrase for rule in mine(cases).rules for clue, _ in rule.conditions}
    assert phrases == {"bill", "sums", "mend", "paint"}


def test_a_demonstration_that_two_edits_add_is_shown_once(model):
    demos = [each.toDict() for each in TICKETS[:3]]

    class Counting(dspy.Module):
        def __init__(self):
            self.ask = dspy.Predict("ticket -> desk")

        def forward(self, ticket):
            return dspy.Prediction(count=len(self.ask.demos))

    def proposer(prompts, evidence, lineage):
        return [Proposal({}, demos={"ask": some}) for some in (demos[:2], demos[1:])]

    optimizer = RAPOA(lambda gold, pred: pred.count / 4, proposer=proposer, cycles=1, max_episodes=120)
    assert [dict(each) for each in optimizer.compile(Counting(), trainset=TICKETS).ask.demos] == demos


def test_a_strong_reflector_teaches_every_rule_in_few_calls():
    learned, reflections, _ = many_rules.measure("rapoa", 0, budget=400)
    assert learned == 30 and reflections <= 12


def test_a_games_search_gives_rules_and_calls_for_each_stage(model):
    model()
    lessons = Search([each for e in episodes("babyai/pickup", range(42, 102)) for each in _shortest_win(e)]).lessons(())
    rules = mine([(lesson.text, lesson.right) for lesson in lessons]).rules
    assert [rule.conditions[0][0].phrase for rule in rules if rule.answer == "pick up"] == ["is 1 step forward"]
    calls = calls_for(SPA(), last := next(each for each in lessons if each.answer == "pick up"))
    assert calls["descriptor"]["scene"] == last.moment.step.scene and calls["actor"]["action"] == "pick up"
    assert calls["descriptor"]["summary"] == calls["actor"]["summary"] and "1 step forward" in calls["actor"]["plan"]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_mining_finds_words_that_decide_and_trusts_none_in_noise(seed):
    rng = random.Random(seed)
    texts = [(rng.choice(list(DESKS)), " ".join(rng.choices("abcdefghij", k=3))) for _ in range(90)]
    found = mine([(f"{noise}. {thing}", (DESKS[thing],)) for thing, noise in texts])
    assert {rule.conditions[0][0].phrase: rule.answer for rule in found.rules} == DESKS and found.precision == 1
    found = mine([(f"{noise}. {thing}", (rng.choice("xyz"),)) for thing, noise in texts])
    assert found.precision < 0.8 or found.covered < 0.2
