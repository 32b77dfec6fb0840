"""Keeps many episodes under way, and hands them back in an order that timing cannot change."""

from concurrent.futures import wait
from typing import TypeVar

from ..core.rollout import Rollout
from ..core.rollouts import Job

T = TypeVar("T")


class Window[T]:
    """Time is counted in distinct model requests, as though each took equally long.

    That order depends on the replies alone, yet is close to the real one: a long episode holds up no short one.
    """

    def __init__(self) -> None:
        self._now = 0
        self._jobs: list[tuple[int, Job, T]] = []

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, job: Job, tag: T) -> None:
        self._jobs.append((self._now, job, tag))

    def take(self) -> tuple[Rollout, T]:
        """The episode that ends first. It is known once it is over and every other has lasted at least as long."""
        while True:
            over = [job.future.done() for _, job, _ in self._jobs]
            ends = [
                began + max(1, job.future.result().requests if done else len(job.scope.turns))
                for (began, job, _), done in zip(self._jobs, over, strict=True)
            ]
            first = ends.index(min(ends))
            if over[first]:
                self._now = ends[first]
                _, job, tag = self._jobs.pop(first)
                return job.future.result(), tag
            wait([self._jobs[first][1].future], timeout=0.01)
