"""Hindsight from rewards: of the agent's own episodes, and of episodes that are played with no model to explore."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import dspy
import numpy as np

from ....envs.registry import constants
from ....programs import Agent
from ...core.events import Noted, emit
from ...core.rollout import Rollout
from ...core.rollouts import Rollouts
from ..blas import one_thread
from .explorer import Explorer
from .lessons import Lesson, Moment
from .paths import Path, missions_vary, moves_of, text_of
from .values import Values

FREE_EPISODES, MOST_STEPS, LONGEST = 400, 6000, 100  # of exploring: where it is free, in all, and in one episode
MASTERED = 8  # episodes in a row with the best return, after which exploring that is not free ends
CHARTED = 3  # episodes in a row that add nothing to a chart, after which exploring that is not free ends
PATIENCE = 0.7  # the share of its episodes after which exploring that is not free ends, if it has taught nothing
SURE = 1.3  # standard deviations by which an action must trail the best to count as wrong
REPEATS, MOST_LESSONS = 4, 1000  # for one scene, and in all
STALE = 1.3  # how many times the episodes of the last fit call for a new one

type Visit = tuple[Path, int, str]  # a step by its number, and its text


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
        self.explorer = Explorer(longest, rng)
        self._known: tuple[int, list[Lesson]] = 0, []

    def explore(self, examples: Sequence[dspy.Example], episodes: int, charge: Callable[[], None] | None) -> None:
        paths = self.explorer.paths
        with one_thread():
            for example in itertools.islice(itertools.cycle(examples), episodes):
                if sum(len(each.steps) for each in paths) >= MOST_STEPS or not self.explorer.play(example):
                    break
                if charge:
                    charge()
                    if self._enough(episodes):
                        break
        if paths:
            counted = "" if charge else ", which the game says cost nothing"
            emit(Noted(f"Explored with no model for {len(paths)} episodes{counted}."))

    def lessons(self, played: Sequence[Rollout]) -> list[Lesson]:
        paths = [*self.explorer.paths]
        for rollout in played:
            if (record := rollout.trajectory) and not any(step.omitted for step in record.steps):
                paths.append(Path(rollout.example, record.mission, record.steps, None, record.ending == "terminated"))
        if len(paths) > STALE * self._known[0]:
            with one_thread():
                self._known = len(paths), self._label(paths)
        return self._known[1]

    def _enough(self, episodes: int) -> bool:
        """Whether more episodes are not worth their price."""
        paths, chart = self.explorer.paths, self.explorer.chart
        if chart.holds and chart.unchanged < CHARTED:
            return False
        returns = [sum(step.reward for step in path.steps) for path in paths]
        mastered = len(paths) > 2 * MASTERED and min(returns) < max(returns) == min(returns[-MASTERED:])
        charted = chart.holds and bool(chart.best_ways())
        return mastered or charted or (len(paths) == int(PATIENCE * episodes) and not self._label(paths))

    def _label(self, paths: Sequence[Path]) -> list[Lesson]:
        varied, counts = missions_vary(paths), Counter[str]()
        visits = [
            (path, at, text)
            for path in reversed(paths)
            for at in range(len(path.steps))
            if not counts.update([text := text_of(*path.place(at), varied)]) and counts[text] <= REPEATS
        ]
        if self.explorer.chart.holds and (best := self.explorer.chart.best_ways()):
            found = ((visit, best.get(visit[0].place(visit[1]))) for visit in visits)
        else:
            found = self._fitted(paths, visits[:MOST_LESSONS])
        return [_lesson(*visit, right) for visit, right in found if right][:MOST_LESSONS]

    def _fitted(self, paths: Sequence[Path], visits: Sequence[Visit]) -> Iterator[tuple[Visit, tuple[str, ...]]]:
        """The scenes in which most of the actions on offer are surely worse than the best, with those that are not."""
        values = Values(moves_of(paths, self.explorer.longest))
        for visit, mean, doubt in zip(visits, *values.advantages([text for _, _, text in visits]), strict=True):
            path, at, _ = visit
            offered = path.steps[at].offered or constants(path.example.env).actions or values.actions
            ranked = [index for index in np.argsort(-mean, kind="stable") if values.actions[index] in offered]
            right = [i for i in ranked if mean[ranked[0]] - mean[i] < SURE * np.hypot(doubt[ranked[0]], doubt[i])]
            if 0 < 2 * len(right) <= len(ranked):
                yield visit, tuple(values.actions[i] for i in right)


def _lesson(path: Path, at: int, text: str, right: tuple[str, ...]) -> Lesson:
    ideal = path.steps[at].model_copy(update={"summary": "", "plan": ""})
    return Lesson(path.example, text, right, moment=Moment(path.example.env, path.place(at)[0], ideal, path.steps[:at]))
