"""A map of a game whose scenes come again, and in which an action in a scene always does the same.

A fit on words looks a few steps ahead. On a map, a reward can be found and traced back however far away it lies.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

DISCOUNT = 0.95
REPEATED, SLIPS = 10, 0.02  # moves that must have been made again, and the share of those that may have ended otherwise
RECENT, FAMILIAR = 4, 0.7  # episodes, and the share of their steps that must be in scenes that earlier ones met
# A fit carries over between scenes, and so learns sooner where it works at all: if episodes are shorter than this on
# average, or if this many have been paid before the scenes are familiar.
DEEP, PAID = 6, 3
FARTHEST = 200  # steps over which a reward is traced back

type Place = tuple[str, str]  # a mission and a scene


class Outcome(NamedTuple):
    reward: float
    after: Place | None  # None if the game was over


class Chart:
    def __init__(self) -> None:
        self._ways: dict[Place, dict[str, Outcome | None]] = {}  # None for an action that was never tried
        self._met: dict[Place, int] = {}  # the first episode in each
        self._recent: deque[list[bool]] = deque(maxlen=RECENT)  # for each step, whether its scene was known
        self._repeats, self._small = Counter[bool](), False
        self._episode = self._last_news = 0
        self._starts: set[Place] = set()
        self._paid: set[int] = set()  # episodes

    @property
    def holds(self) -> bool:
        """Whether the game is of the kind that a map describes."""
        return self._small and self._repeats[True] >= REPEATED and self._repeats[False] <= SLIPS * self._repeats[True]

    @property
    def unchanged(self) -> int:
        """For how many episodes nothing has been added."""
        return self._episode - self._last_news

    def begin(self) -> None:
        """An episode."""
        known = [each for episode in self._recent for each in episode]
        self._small |= len(self._paid) < PAID and len(known) >= DEEP * RECENT and fmean(known) >= FAMILIAR
        self._episode += 1
        self._recent.append([])

    def visit(self, place: Place, actions: Sequence[str]) -> None:
        if not self._recent[-1]:
            self._starts.add(place)
        self._recent[-1].append(self._met.setdefault(place, self._episode) < self._episode)
        self._ways[place] = dict.fromkeys(actions) | self._ways.get(place, {})

    def record(self, place: Place, action: str, outcome: Outcome) -> None:
        if outcome.reward > 0:
            self._paid.add(self._episode)
        if known := self._ways[place][action]:
            self._repeats[known == outcome] += 1
        else:
            self._ways[place][action], self._last_news = outcome, self._episode

    def towards_news(self, place: Place) -> list[str]:
        """The actions that are untried here, or else the first of a shortest way to such a one, if there is any."""
        first: dict[Place, str | None] = {place: None}
        queue = deque([place])
        while queue:
            ways = self._ways.get(here := queue.popleft())
            if not ways or not all(ways.values()):
                return [step] if (step := first[here]) else [name for name, way in (ways or {}).items() if not way]
            for action, way in ways.items():
                if way and way.after and way.after not in first:
                    first[way.after] = first[here] or action
                    queue.append(way.after)
        return []

    def best_ways(self) -> Mapping[Place, tuple[str, ...]]:
        """The best actions along one best way from each start, wherever most other actions are worse.

        Scenes off those ways would only lengthen the rules. Of several actions, the way takes the one that is best in
        the most scenes, and that comes first.
        """
        best, taught = self._best_actions(), {}
        wins = Counter(action for own in best.values() for action in own)
        for place in sorted(self._starts):
            while place and place in best and place not in taught:
                taught[place] = own = tuple(sorted(best[place], key=lambda action: (-wins[action], action)))
                place = (way := self._ways[place][own[0]]) and way.after
        return {place: own for place, own in taught.items() if 2 * len(own) <= len(self._ways[place])}

    def _best_actions(self) -> dict[Place, list[str]]:
        """In the scenes from which a known way beats idling."""
        places = {place: at for at, place in enumerate(self._ways)}
        moves = [(place, action, way) for place, own in self._ways.items() for action, way in own.items() if way]
        usual = Counter(way.reward for _, _, way in moves).most_common(1)[0][0]
        # Rewards count from the usual one, so that idling is worth 0. So is a scene that was never left, at index -1.
        gains = np.array([way.reward - usual / (1 if way.after else 1 - DISCOUNT) for _, _, way in moves])
        origins = np.array([places[place] for place, _, _ in moves])
        ends = np.array([places.get(way.after, -1) if way.after else -1 for _, _, way in moves])
        worth, values = np.zeros(len(places) + 1), gains
        for _ in range(FARTHEST):
            values, worth = gains + DISCOUNT * worth[ends], np.zeros_like(worth)
            np.maximum.at(worth, origins, values)

        best: dict[Place, list[str]] = {}
        for (place, action, _), value, most in zip(moves, values, worth[origins], strict=True):
            if value > 0 and np.isclose(value, most, atol=0):
                best.setdefault(place, []).append(action)
        return best
