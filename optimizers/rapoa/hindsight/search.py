"""Hindsight from a game's own search for the shortest win."""

import itertools
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import dspy

from ....envs import make
from ....envs.registry import constants
from ....programs import Agent, Step
from ....programs.agents.agent import seen
from ....programs.runtime.failures import blaming
from ...core.rollout import Rollout
from ...core.rollouts import Rollouts
from .lessons import Lesson, Moment

SEEDS, LONGEST = 200, 64  # that are searched, and steps of each


def from_search(rollouts: Rollouts, examples: Sequence[dspy.Example], episodes: int, seed: int) -> Search | None:
    if not (isinstance(rollouts.program, Agent) and (game := constants(examples[0].env)).searchable):
        return None
    examples = examples[: SEEDS if game.free else min(SEEDS, math.ceil(episodes / 2))]
    for _ in () if game.free else examples:
        rollouts.charge()
    return Search([lesson for example in examples for lesson in _shortest_win(example)])


class Search:
    origin = "the game's search for wins"

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        """Moments that read alike, counting all numbers above 1 as one, are taught the move that most often wins."""
        situations: defaultdict[str, list[Lesson]] = defaultdict(list)
        for lesson in lessons:
            situations[re.sub(r"\b(?!1\b)\d+", "n", lesson.text)].append(lesson)
        taught = {}
        for alike in situations.values():
            ((best, _),) = Counter(action for each in alike for action in each.right).most_common(1)
            taught |= {each: replace(each, right=(best,)) for each in alike if best in each.right}
        self._lessons = [taught[each] for each in lessons if each in taught]

    def lessons(self, played: Sequence[Rollout]) -> list[Lesson]:
        return self._lessons


def _shortest_win(example: dspy.Example) -> Iterator[Lesson]:
    choose, past = random.Random(example.seed).choice, list[Step]()
    with blaming(example.env, example.seed), make(example.env) as game:
        observation, info = game.reset(seed=example.seed)
        for winning in itertools.islice(iter(game.winning_actions, ()), LONGEST):
            mission, scene = observation["mission"], observation["text"]
            gist = game.gist(mission, scene)
            step = seen(observation, info).model_copy(
                update={"action": choose(winning), "summary": gist, "offered": game.actions}
            )
            # What the mission calls its objects differs from seed to seed, and decides nothing.
            named = set(re.findall(r"\w+", mission.lower()))
            text = " ".join(word for word in gist.split() if word.lower() not in named) or scene
            yield Lesson(example, text, winning, moment=Moment(example.env, mission, step, (*past,)))
            past.append(step)
            observation, _, terminated, truncated, info = game.step(step.action)
            if terminated or truncated:
                break
