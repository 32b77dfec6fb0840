"""Plays a game with no model, to find out what its actions are worth."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import dspy

from ....envs import make
from ....programs import Step
from ....programs.agents.agent import seen
from ....programs.runtime.failures import blaming
from .chart import Chart, Outcome, Place
from .paths import Path, missions_vary, moves_of, text_of
from .values import Values

BLIND = 6  # episodes that are played at random before the first fit


class Explorer:
    """Plays an action about as often as it is likely to be the best (Thompson sampling). Where a chart holds, it makes
    for what has not been tried instead."""

    def __init__(self, longest: int, rng: random.Random) -> None:
        self.longest, self._rng = longest, rng
        self.paths: list[Path] = []
        self.chart = Chart()
        self._values: Values | None = None
        self._due, self._varied = BLIND, False
        self._rated: dict[str, dict[str, tuple[float, float]]] = {}
        self._unpaid = defaultdict[Place, Counter[str]](Counter)  # the actions that brought nothing there

    def play(self, example: dspy.Example) -> Path | None:
        """None if the game lists no actions."""
        self.chart.begin()
        if len(self.paths) >= self._due and not self.chart.holds:
            self._varied, self._due = missions_vary(self.paths), len(self.paths) + max(4, len(self.paths) // 4)
            self._values, self._rated = Values(moves_of(self.paths, self.longest)), {}
        if not (path := self._episode(example)).steps:
            return None
        self.paths.append(path)
        for at, step in enumerate(path.steps):
            if sum(later.reward for later in path.steps[at:]) <= 0:
                self._unpaid[path.place(at)][step.action] += 1
        return path

    def _episode(self, example: dspy.Example) -> Path:
        steps: list[Step] = []
        terminated = truncated = False
        with blaming(example.env, example.seed), make(example.env) as game:
            observation, info = game.reset(seed=example.seed, options={"reference": True})
            first = observation["mission"]
            while not (terminated or truncated) and len(steps) < self.longest and (actions := game.possible_actions()):
                before, offered = seen(observation, info), game.actions
                self.chart.visit(place := (observation["mission"], before.scene), actions)
                stalled = itertools.takewhile(lambda s, scene=before.scene: s.scene == scene, reversed(steps))
                vain = {step.action for step in stalled if step.reward <= 0}  # they have just changed nothing
                action = self._choose(place, [each for each in actions if each not in vain] or actions)
                observation, reward, terminated, truncated, info = game.step(action)
                played = {"action": action, "reward": float(reward), "mission": place[0], "offered": offered}
                steps.append(before.model_copy(update=played))
                if not (terminated and float(reward) <= 0 and len(steps) == game.step_cap):  # that may be the clock
                    after = None if terminated else (observation["mission"], observation["text"])
                    self.chart.record(place, action, Outcome(float(reward), after))
        return Path(example, first, steps, observation["text"], terminated)

    def _choose(self, place: Place, actions: Sequence[str]) -> str:
        if self.chart.holds and (new := [each for each in self.chart.towards_news(place) if each in actions]):
            return self._rng.choice(new)
        # A fit can be sure of a mistake, and would then never play the action that shows it.
        unpaid = self._unpaid[place]
        if unpaid.total() >= len(actions) and (new := [each for each in actions if each not in unpaid]):
            return self._rng.choice(new)
        if (text := text_of(*place, self._varied)) not in self._rated:
            self._rated[text] = {}
            if values := self._values:
                means, doubts = values.advantages([text], wary=True)
                self._rated[text] = dict(zip(values.actions, zip(means[0], doubts[0], strict=True), strict=True))
        own = self._rated[text]
        untried = (0, 2 * max((doubt for _, doubt in own.values()), default=1))
        return max(actions, key=lambda action: self._rng.gauss(*own.get(action, untried)))
