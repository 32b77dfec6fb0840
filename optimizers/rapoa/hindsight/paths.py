"""Played episodes, in the form in which values are fitted to them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import dspy

from ....programs import Step
from .chart import Place
from .values import Move


class Path(NamedTuple):
    example: dspy.Example
    mission: str
    steps: Sequence[Step]
    last: str | None  # the scene after the last step, if it is known
    over: bool  # whether the game ended it

    def place(self, at: int) -> Place:
        return self.steps[at].mission or self.mission, self.steps[at].scene


def moves_of(paths: Sequence[Path], longest: int) -> list[list[Move]]:
    """A scene seldom shows the clock, so an end at the time limit is taken for a pause, unless it was a win."""
    lengths, varied = Counter(len(path.steps) for path in paths), missions_vary(paths)
    limit = max(lengths)
    timed = limit > 1 and (limit >= longest or lengths[limit] > len(paths) / 3)
    episodes, usual = [], max((step.reward for path in paths for step in path.steps[:-1]), default=0)
    for path in paths:
        _, mission, steps, last, over = path
        texts: list[str | None] = [text_of(*path.place(at), varied) for at in range(len(steps))]
        paused = not over or (timed and len(steps) == limit and steps[-1].reward <= usual)
        texts.append((texts[-1] if last is None else text_of(mission, last, varied)) if paused else None)
        pairs = zip(steps, itertools.pairwise(texts), strict=True)
        episodes.append([Move(str(text), step.action, step.reward, after) for step, (text, after) in pairs])
    return episodes


def missions_vary(paths: Sequence[Path]) -> bool:
    return len({step.mission or path.mission for path in paths for step in path.steps}) > 1


def text_of(mission: str, scene: str, with_mission: bool) -> str:
    return f"{mission}\n{scene}" if with_mission else scene
