"""Keeps many episodes under way, and hands them back in an order that timing cannot change."""

from concurrent.futures import wait
from typing import TypeVar

from ..core.rollout import Rollout
from ..core.rollouts import Episode

T = TypeVar("T")


class Window[T]:
    """Time is counted in distinct model requests, as though each took equally long.

    That order depends on the replies alone, yet is close to the real one: a long episode holds up no short one.
    """

    def __init__(self) -> None:
        self._now = 0
        self._episodes: list[tuple[int, Episode, T]] = []

    def __len__(self) -> int:
        return len(self._episodes)

    def add(self, episode: Episode, tag: T) -> None:
        self._episodes.append((self._now, episode, tag))

    def take(self) -> tuple[Rollout, T]:
        """The episode that ends first. It is known once it is over and every other has lasted at least as long."""
        while True:
            over = [episode.future.done() for _, episode, _ in self._episodes]
            ends = [
                began + max(1, episode.future.result().requests if done else len(episode.scope.turns))
                for (began, episode, _), done in zip(self._episodes, over, strict=True)
            ]
            first = ends.index(min(ends))
            if over[first]:
                self._now = ends[first]
                _, episode, tag = self._episodes.pop(first)
                return episode.future.result(), tag
            wait([self._episodes[first][1].future], timeout=0.01)
