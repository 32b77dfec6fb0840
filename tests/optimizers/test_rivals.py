import threading
import time

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import Rival
from rapoa.optimizers.baselines.evaluator import Evaluator
from rapoa.optimizers.core.events import Played, listening
from rapoa.optimizers.core.rollouts import Rollouts
from rapoa.programs import SPA, load_agent

from tests.fakes.scripted import reply

TRAIN = episodes("babyai/goto", range(42, 102))


def varied(_, prediction):
    """Most short episodes return 0, which gives a rival nothing to ask about."""
    return sum(len(step.summary) for step in prediction.trajectory.steps) / 200


def compiled(name, budget, metric=episode_return, **settings):
    events, rival = [], Rival(name, metric, max_episodes=budget, **settings)
    with listening(events.append):
        result = rival.compile(SPA(max_steps=4), trainset=TRAIN)
    return result, rival, [event.rollout for event in events if isinstance(event, Played)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mipro", "simba", "copro"])
def test_a_rival_asks_its_own_questions_and_returns_a_plain_agent(model, name):
    requests = model()
    result, rival, played = compiled(name, 30, varied)
    assert 0 < rival.played == len({rollout.key for rollout in played}) <= 30
    assert type(result) is SPA and any("Your output fields" in system for system, *_ in requests)
    result.save("result.json")
    assert load_agent("result.json").actor.signature.instructions == result.actor.signature.instructions


def test_gepa_reads_whole_episodes_and_returns_its_best_when_the_budget_ends(model):
    requests = model()

    result, rival, played = compiled("gepa", 60)
    question = next(question for system, question, _ in requests if "Your output fields" in system)
    assert "Episode.S1" in question and "Episode.S2" in question and "Toggling a box" in question
    kept = [each.prompts for each in rival.lineage if each.verdict == "accepted"] or [played[0].prompts]
    assert result.actor.signature.instructions == kept[-1]["actor"] and rival.played > 50


def test_only_won_episodes_become_demonstrations(model):
    model()
    assert not compiled("bootstrap", 10, lambda *_: dspy.Prediction(score=0.0))[0].actor.demos
    assert len(compiled("bootstrap", 10, lambda *_: 1.0)[0].actor.demos) == 4


def test_a_slow_episode_that_dspy_submits_again_is_played_once(model):
    entered, release = [], threading.Timer(1.5, time.sleep, [0])

    def slow(*request):
        entered.append(request)
        release.join()
        return reply(*request)

    model(slow)
    release.start()
    with Rollouts(SPA(max_steps=1), episode_return, num_threads=4, reuse=False) as rollouts:
        student = Evaluator(rollouts, TRAIN, TRAIN[:1], 0).student()
        dspy.Evaluate(devset=TRAIN[:1], metric=episode_return, num_threads=2, timeout=0.01)(student)
    assert (rollouts.played, len(entered)) == (1, 2)
