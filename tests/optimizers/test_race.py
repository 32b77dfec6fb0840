import functools
import itertools
import random
import time

import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.optimizers.core.events import Judged, Played, listening
from rapoa.programs import SPA
from rapoa.programs.runtime.instructions import prompts_of

from tests.benchmarks.landscapes import LANDSCAPES, measure
from tests.fakes.scripted import reply

TRAINSET = episodes("babyai/goto", range(42, 102))


def noisy(lines, seed):
    chance = 0.2 + 0.6 * ("good" in lines) - 0.2 * ("bad" in lines)
    return float(random.Random(f"{seed} {lines}").random() < chance)


def idle():
    return ([f"idle {n} {m}" for m in range(3)] for n in itertools.count())


def test_a_good_edit_is_kept_and_a_bad_one_dropped_early(toy):
    kept, played, _ = toy(noisy, [["bad", "good", "idle"]], max_episodes=200)
    assert kept == ["good"]
    assert sum("bad" in lines for lines, _ in played) < 30


@pytest.mark.parametrize("seed", range(12))
def test_the_budget_is_a_hard_cap_and_no_episode_is_played_twice(toy, seed):
    rng = random.Random(seed)
    budget, examples = rng.choice([1, 2, 5, 9, 30, 120]), rng.choice([4, 7, 400])
    edits = itertools.chain([["good"]], idle())
    _, played, lineage = toy(noisy, edits, examples, max_episodes=budget, seed=seed)
    assert len(set(played)) == len(played) <= budget
    assert all(candidate.verdict != "open" for candidate in lineage)


def test_a_gain_that_unused_seeds_do_not_show_is_withdrawn(toy):
    _, played, _ = toy(noisy, [["good"]], max_episodes=112, num_threads=1)
    unused = {seed for _, seed in played[-8:]}
    assert sum(seed in unused for _, seed in played) == 16
    kept, _, lineage = toy(lambda lines, seed: float(bool(lines) and seed not in unused), [["good"]], max_episodes=112)
    assert kept == [] and lineage[0].reason.startswith("Withdrawn")


def test_edits_that_change_nothing_are_not_kept(toy):
    assert toy(lambda lines, seed: seed % 3 / 2, idle(), max_episodes=150)[0] == []


def test_repeats_and_overlong_prompts_are_refused_and_the_run_ends(toy):
    _, played, lineage = toy(noisy, itertools.repeat(["bad", "x" * 5000]), max_episodes=10_000)
    assert sum(candidate.verdict != "refused" for candidate in lineage) == 1 and len(played) < 300
    assert "grow" in lineage[1].reason and "repeats edit 1" in lineage[2].reason


def test_an_edit_that_had_a_second_look_reports_all_its_episodes(toy):
    looked_again = 0
    for seed in range(3):
        edits = (["again", *others[:2]] for others in idle())
        judged = []
        with listening(lambda event, judged=judged: isinstance(event, Judged) and judged.append(event)):
            toy(noisy, edits, max_episodes=200, seed=seed)
        verdicts = [event for event in judged if event.candidate.number == 1 and event.rollouts]
        looked_again += len(verdicts) > 1
        assert verdicts[-1].candidate.statistics["episodes"] == len(verdicts[-1].rollouts)
    assert looked_again


def test_scores_of_any_scale_give_the_same_decisions(toy):
    plain = toy(noisy, [["bad", "good", "idle"]], max_episodes=100, num_threads=1)
    scaled = toy(
        lambda *a: 1000 * noisy(*a) - 5000, [["bad", "good", "idle"]], max_episodes=100, num_threads=1, threshold=50
    )
    assert scaled[:2] == plain[:2]


def test_the_race_climbs_a_landscape():
    runs = [measure(LANDSCAPES["steady climb"], {"max_episodes": 300}, run) for run in range(3)]
    assert sum(run["success"] for run in runs) / 3 > 0.4  # from 0.19


def compiled(**settings):
    optimizer, played = RAPOA(episode_return, max_episodes=48, **settings), []
    with listening(lambda event: isinstance(event, Played) and played.append(event.rollout)):
        result = optimizer.compile(SPA(max_steps=24), trainset=TRAINSET)
    return optimizer, prompts_of(result), played


def test_timing_and_threads_change_nothing_and_no_request_is_sent_twice(model):
    outcomes = []
    for threads, pause in ((1, 0), (24, 0.003)):
        requests = model(lambda *request, pause=pause: time.sleep(random.random() * pause) or reply(*request))
        optimizer, prompts, played = compiled(num_threads=threads)
        assert len(set(requests)) == len(requests) == optimizer.usage.calls
        lineage = [(each.prompts, each.verdict, each.reason) for each in optimizer.lineage]
        outcomes.append((prompts, lineage, sorted(rollout.key for rollout in played), set(requests)))
    assert outcomes[0] == outcomes[1] and len(outcomes[0][1]) > 3


def test_short_looks_stop_only_stuck_agents_and_save_calls(model):
    model(functools.partial(reply, new_plans=True))
    short, _, played = compiled(cycles=1)
    whole, _, full = compiled(cycles=1, short_looks=False)
    stuck = [rollout.trajectory for rollout in played if rollout.trajectory.ending == "stuck"]
    assert stuck and all(rollout.trajectory.ending != "stuck" for rollout in full)
    for steps in (trajectory.steps for trajectory in stuck):
        assert sum((step.pose, step.action) == (steps[-1].pose, steps[-1].action) for step in steps) >= 5
    assert short.usage.calls < whole.usage.calls


@pytest.mark.parametrize(
    ("rule", "flaw"),
    [
        ("Walk to the purple door and the green door.", "names an object"),
        ("Be good. " * 60, "no short rule"),
        ("Give no advice.", "has it already"),
        ("Be good.", "no better"),
    ],
)
def test_useless_patches_cost_no_episode(model, rule, flaw):
    def script(system, question, seed):
        if "REPLACES:" in system:
            return f"RULE: {rule}\nREPLACES: none"
        if "MISTAKE:" in system:
            return "MISTAKE: It stood still.\nMODULE: descriptor"
        return "PLAN: Wait.\nACTION: drop" if "ACTION:" in system else "Seen."

    requests = model(script)
    optimizer, _, played = compiled(cycles=1)
    patches = [each for each in optimizer.lineage if each.notes["kind"] == "failure"]
    assert patches and all(flaw in each.reason for each in patches)
    assert all(rollout.prompts == prompts_of(SPA()) for rollout in played)
    question = next(question for system, question, _ in requests if "MISTAKE:" in system)
    assert "[this step came" in question and "shortest win" in question


def test_hindsight_searches_no_seed_that_confirms(model, monkeypatch):
    from rapoa.optimizers.rapoa import coach, hindsight

    searched = set()
    monkeypatch.setattr(
        coach, "winning_moments", lambda some: searched.update(e.seed for e in some) or hindsight.winning_moments(some)
    )
    model()
    optimizer, _, played = compiled(threshold=float("-inf"), num_threads=1)
    confirming = {rollout.example.seed for rollout in played[-6:]}
    assert len(searched) == 54 and len(confirming) == 6 and searched.isdisjoint(confirming)
    assert optimizer.lineage[0].notes["kind"] == "examples"


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"treshold": 1}, "nearest is 'threshold'"), ({"rule": "wilcoxon"}, "paper protocol"), ({"cycles": -1}, "cycles")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        RAPOA(episode_return, **settings)
