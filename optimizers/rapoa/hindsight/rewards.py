"""Hindsight from rewards: of the agent's own episodes, and of episodes that are played with no model to explore."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import dspy
import numpy as np

from ....envs import make
from ....envs.registry import constants
from ....programs import Agent, Step
from ....programs.agents.agent import seen
from ....programs.runtime.failures import blaming
from ...core.events import Noted, emit
from ...core.rollout import Rollout
from ...core.rollouts import Rollouts
from ..blas import one_thread
from .lessons import Lesson, Moment
from .values import Move, Values

FREE_EPISODES, MOST_STEPS, LONGEST = 400, 6000, 100  # of exploring: where it is free, in all, and in one episode
BLIND = 6  # episodes that are played at random before the first fit
MASTERED = 8  # episodes in a row with the best return, after which exploring that is not free ends
PATIENCE = 0.7  # the share of its episodes after which exploring that is not free ends, if it has taught nothing
SURE = 1.3  # standard deviations by which an action must trail the best to count as wrong
REPEATS = 4  # the most lessons for one scene
STALE = 1.3  # how many times the episodes of the last fit call for a new one


class Path(NamedTuple):
    example: dspy.Example
    mission: str
    steps: Sequence[Step]
    last: str | None  # the scene after the last step, if it is known
    over: bool  # whether the game ended it


def from_rewards(rollouts: Rollouts, examples: Sequence[dspy.Example], episodes: int, seed: int) -> Rewards | None:
    if not isinstance(agent := rollouts.program, Agent):
        return None
    game = constants(examples[0].env)
    source = Rewards(min(LONGEST, agent.max_steps or game.step_cap or LONGEST), random.Random(f"{seed} explore"))
    source.explore(examples, FREE_EPISODES if game.free else episodes, None if game.free else rollouts.charge)
    return source


class Rewards:
    origin = "the rewards of played steps"

    def __init__(self, longest: int, rng: random.Random) -> None:
        self._longest, self._rng = longest, rng
        self._explored: list[Path] = []
        self._known: tuple[int, list[Lesson]] = 0, []

    def explore(self, examples: Sequence[dspy.Example], episodes: int, charge: Callable[[], None] | None) -> None:
        """Thompson sampling: an action is played about as often as it is likely to be the best."""
        paths, values, due, steps = self._explored, None, BLIND, 0
        rated: dict[str, dict[str, tuple[float, float]]] = {}
        varied, returns = False, list[float]()
        unpaid = defaultdict[str, Counter[str]](Counter)  # for each scene, the actions that brought nothing there

        def choose(mission: str, scene: str, actions: Sequence[str]) -> str:
            # A fit can be sure of a mistake, and would then never play the action that shows it.
            if unpaid[scene].total() >= len(actions) and (new := [a for a in actions if a not in unpaid[scene]]):
                return self._rng.choice(new)
            if (text := _text(mission, scene, varied)) not in rated:
                rated[text] = {}
                if values:
                    means, doubts = values.advantages([text], wary=True)
                    rated[text] = dict(zip(values.actions, zip(means[0], doubts[0], strict=True), strict=True))
            own = rated[text]
            untried = (0, 2 * max((doubt for _, doubt in own.values()), default=1))
            return max(actions, key=lambda action: self._rng.gauss(*own.get(action, untried)))

        with one_thread():
            for example in itertools.islice(itertools.cycle(examples), episodes):
                if steps >= MOST_STEPS or not (path := self._play(example, choose)).steps:
                    break  # a game that lists no actions is never explored
                if charge:
                    charge()
                paths.append(path)
                steps += len(path.steps)
                for at, step in enumerate(path.steps):
                    if sum(later.reward for later in path.steps[at:]) <= 0:
                        unpaid[step.scene][step.action] += 1
                returns.append(sum(step.reward for step in path.steps))
                if charge and len(paths) > 2 * MASTERED and min(returns) < max(returns) == min(returns[-MASTERED:]):
                    break
                if charge and len(paths) == int(PATIENCE * episodes) and not self._label(paths):
                    break
                if len(paths) == due < episodes:
                    varied, due = _varied(paths), due + max(4, due // 4)
                    values, rated = Values(self._moves(paths)), {}
        if paths:
            counted = "" if charge else ", which the game says cost nothing"
            emit(Noted(f"Explored with no model for {len(paths)} episodes{counted}."))

    def lessons(self, played: Sequence[Rollout]) -> list[Lesson]:
        paths = [*self._explored]
        for rollout in played:
            if (record := rollout.trajectory) and not any(step.omitted for step in record.steps):
                paths.append(Path(rollout.example, record.mission, record.steps, None, record.ending == "terminated"))
        if len(paths) > STALE * self._known[0]:
            with one_thread():
                self._known = len(paths), self._label(paths)
        return self._known[1]

    def _label(self, paths: Sequence[Path]) -> list[Lesson]:
        """The scenes in which most of the actions on offer are surely worse than the best."""
        values, varied, visits = Values(self._moves(paths)), _varied(paths), Counter[str]()
        steps = [
            (path, at, text)
            for path in reversed(paths)
            for at, step in enumerate(path.steps)
            if not visits.update([text := _text(step.mission or path.mission, step.scene, varied)])
            and visits[text] <= REPEATS
        ][:1000]
        lessons, (means, doubts) = [], values.advantages([text for _, _, text in steps])
        for (path, at, text), mean, doubt in zip(steps, means, doubts, strict=True):
            step = path.steps[at]
            offered = step.offered or constants(path.example.env).actions or values.actions
            ranked = [index for index in np.argsort(-mean, kind="stable") if values.actions[index] in offered]
            right = [i for i in ranked if mean[ranked[0]] - mean[i] < SURE * np.hypot(doubt[ranked[0]], doubt[i])]
            if 0 < 2 * len(right) <= len(ranked):
                ideal = step.model_copy(update={"summary": "", "plan": ""})
                moment = Moment(path.example.env, step.mission or path.mission, ideal, path.steps[:at])
                lessons.append(Lesson(path.example, text, tuple(values.actions[i] for i in right), moment=moment))
        return lessons

    def _moves(self, paths: Sequence[Path]) -> list[list[Move]]:
        """A scene seldom shows the clock, so an end at the time limit is taken for a pause, unless it was a win."""
        lengths, varied = Counter(len(path.steps) for path in paths), _varied(paths)
        limit = max(lengths)
        timed = limit > 1 and (limit >= self._longest or lengths[limit] > len(paths) / 3)
        episodes, usual = [], max((step.reward for path in paths for step in path.steps[:-1]), default=0)
        for _, mission, steps, last, over in paths:
            texts: list[str | None] = [_text(step.mission or mission, step.scene, varied) for step in steps]
            paused = not over or (timed and len(steps) == limit and steps[-1].reward <= usual)
            texts.append((texts[-1] if last is None else _text(mission, last, varied)) if paused else None)
            pairs = zip(steps, itertools.pairwise(texts), strict=True)
            episodes.append([Move(str(text), step.action, step.reward, after) for step, (text, after) in pairs])
        return episodes

    def _play(self, example: dspy.Example, choose: Callable[[str, str, Sequence[str]], str]) -> Path:
        steps: list[Step] = []
        terminated = truncated = False
        with blaming(example.env, example.seed), make(example.env) as game:
            observation, info = game.reset(seed=example.seed, options={"reference": True})
            first = observation["mission"]
            while not (terminated or truncated) and len(steps) < self._longest and (actions := game.possible_actions()):
                before, mission = seen(observation, info), observation["mission"]
                stalled = itertools.takewhile(lambda s, scene=before.scene: s.scene == scene, reversed(steps))
                vain = {step.action for step in stalled if step.reward <= 0}  # they have just changed nothing
                action = choose(mission, before.scene, [each for each in actions if each not in vain] or actions)
                offered = game.actions
                observation, reward, terminated, truncated, info = game.step(action)
                played = {"action": action, "reward": float(reward), "mission": mission, "offered": offered}
                steps.append(before.model_copy(update=played))
        return Path(example, first, steps, observation["text"], terminated)


def _varied(paths: Sequence[Path]) -> bool:
    return len({step.mission or path.mission for path in paths for step in path.steps}) > 1


def _text(mission: str, scene: str, with_mission: bool) -> str:
    return f"{mission}\n{scene}" if with_mission else scene
