import itertools
import random
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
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
    searched = [lines for lines, _ in played if lines]
    assert sum("bad" in lines for lines in searched) < sum("good" in lines for lines in searched) / 2


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([5, 9, 30, 120]), st.sampled_from([4, 7, 400]), st.integers(0, 99))
def test_the_budget_is_a_hard_cap_and_no_episode_is_played_twice(toy, budget, examples, seed):
    _, played, lineage = toy(noisy, itertools.chain([["good"]], idle()), examples, max_episodes=budget, seed=seed)
    assert 3 <= len(set(played)) == len(played) <= budget
    assert all(candidate.verdict != "open" for candidate in lineage)


def test_a_gain_that_unseen_examples_do_not_show_is_withdrawn(toy):
    def helps(lines, seed):
        return float(bool(lines))

    kept, played, _ = toy(helps, [["good"]], max_episodes=112, num_threads=1)
    unseen = {seed for _, seed in played[-16:]}
    assert kept == ["good"] and sum(seed in unseen for _, seed in played) == 16  # a plain gain needs only eight
    searched = {seed for _, seed in played[:-16]}
    kept, _, lineage = toy(lambda lines, seed: helps(lines, seed) * (seed in searched), [["good"]], max_episodes=112)
    assert kept == [] and lineage[0].reason.startswith("Withdrawn")


def test_luck_is_seldom_kept(toy):
    def luck(run):
        return lambda lines, seed: float(random.Random(f"{run} {seed} {lines}").random() < 0.5)

    # The rate is about 5%. Keeping whatever is ahead would give a third.
    assert sum(bool(toy(luck(run), idle(), 30, max_episodes=100, seed=run)[0]) for run in range(20)) <= 3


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


def test_timing_and_threads_change_nothing(model):
    outcomes = []
    for threads, pause in ((1, 0), (24, 0.003)):
        requests = model(lambda *request, pause=pause: time.sleep(random.random() * pause) or reply(*request))
        optimizer, prompts, played = compiled(num_threads=threads)
        assert len(requests) == optimizer.usage.calls < optimizer.usage.calls + optimizer.usage.reused
        lineage = [(each.prompts, each.verdict, each.reason) for each in optimizer.lineage]
        outcomes.append((prompts, lineage, sorted(rollout.key for rollout in played), sorted(requests)))
    assert outcomes[0] == outcomes[1] and len(outcomes[0][1]) >= 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"treshold": 1}, "nearest is 'threshold'"), ({"rule": "wilcoxon"}, "paper protocol"), ({"cycles": -1}, "cycles")],
)
def test_bad_settings_are_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        RAPOA(episode_return, **wrong)
