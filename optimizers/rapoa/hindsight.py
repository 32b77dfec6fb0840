"""What would have won: evidence from searching the environment, which costs no model call."""

import functools
import itertools
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import dspy

from ...envs import make
from ...programs import Step, Trajectory

LONGEST = 64  # steps of one episode that are searched


@dataclass(frozen=True)
class Moment:
    mission: str
    step: Step
    past: Sequence[Step]
    winning: tuple[str, ...]  # the actions that begin a shortest win; none if that is unknown
    repeats: int = 1  # how often the episode came back to this

    @property
    def is_mistake(self) -> bool:
        return self.step.action not in self.winning if self.winning else self.step.blocked or self.repeats > 1


@functools.lru_cache(128)  # one episode is evidence in many cycles
def moments(trajectory: Trajectory) -> tuple[Moment, ...]:
    """The distinct steps of an episode, each with what would have won from there."""
    counts = Counter((step.pose, step.scene, step.action) for step in trajectory.steps)
    found = []
    with make(trajectory.env) as game:
        # Only a game that can be searched is played again, and only while it repeats what was seen.
        scene = game.reset(seed=trajectory.seed)[0]["text"] if game.searchable else None
        for index, step in enumerate(itertools.takewhile(lambda step: not step.omitted, trajectory.steps[:LONGEST])):
            if repeats := counts.pop((step.pose, step.scene, step.action), 0):
                winning = game.winning_actions() if scene == step.scene else ()
                found.append(Moment(trajectory.mission, step, trajectory.steps[:index], winning, repeats))
            scene = game.step(step.action)[0]["text"] if scene == step.scene else None
    return tuple(found)


def winning_moments(examples: Iterable[dspy.Example]) -> Iterator[Moment]:
    """The steps of a shortest win on each seed."""
    for example in examples:
        game, choose = make(example.env), random.Random(example.seed).choice
        observation, info = game.reset(seed=example.seed)
        for _ in range(LONGEST):
            if not (winning := game.winning_actions()):
                break
            step = Step(scene=observation["text"], action=choose(winning), carrying=info["carrying"])
            yield Moment(observation["mission"], step, (), winning)
            observation, _, terminated, truncated, info = game.step(step.action)
            if terminated or truncated:
                break


def sightings(moment: Moment, things: re.Pattern[str]) -> dict[str, list[str]]:
    """For each object that the mission names, what follows its name in each line of the scene that has it."""
    lines = moment.step.scene.splitlines()
    return {
        name: [line.partition(name)[2].strip() or "with you" for line in lines if name in line]
        for name in things.findall(moment.mission)
    }
