"""What an episode leaves behind."""

import functools
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from ..envs.base import FACTS, facts_of

# Only stored episodes end as `stuck`.
Ending = Literal["terminated", "truncated", "step_cap", "gave_up", "stuck", "overflow"]
WHOLE = 160  # steps; of a longer episode, only this many keep their texts once it has been scored


class Exchange(BaseModel, frozen=True):
    """One model call, as the change from its role's last one."""

    role: str  # a compressor's name, or `agent: ` and the outputs of its predictor
    kept: int  # leading messages that are the same
    added: tuple[tuple[str, str], ...]  # the roles and texts of the others, ending with the reply
    read: int  # tokens, without the system prompt
    written: int

    @property
    def by_agent(self) -> bool:
        return self.role.startswith("agent")


class View(BaseModel, frozen=True):
    """What a compressed agent was shown at a step."""

    start: int = 0  # the first turn that is not summarized
    summaries: tuple[str, ...] = ()
    refined: str | None = None  # in place of the scene
    calls: tuple[Exchange, ...] = ()


class Step(BaseModel, frozen=True):
    """One decision of an agent: what it saw, what it did, and what that earned."""

    scene: str  # what the environment showed before the action
    action: str
    facts: dict[str, str] = Field(default_factory=dict)  # what it told of its state beside the scene
    mission: str = ""  # if it is no longer the trajectory's
    offered: tuple[str, ...] = ()  # the actions on offer, if they are not those of an unplayed environment
    summary: str = ""
    plan: str = ""  # SPA's plan, or RobustCoT's reasoning
    reward: float = 0.0
    parse_failed: bool = False
    blocked: bool = False
    omitted: bool = False  # whether its texts were dropped to save memory
    view: View | None = None

    def __hash__(self) -> int:
        return hash((self.scene, self.action, self.summary, self.plan))

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        """Up to 0.2, each fact was a field."""
        old = isinstance(stored, dict) and not stored.keys().isdisjoint(FACTS)
        return stored | {"facts": facts_of(stored)} if old else stored


class Trajectory(BaseModel, frozen=True):
    """The record of an agent's episode."""

    env: str
    seed: int
    mission: str
    steps: tuple[Step, ...]
    ending: Ending
    won: bool | None = None  # these two as the environment gave them, if it did
    progress: float | None = None
    report: str = ""  # what its evaluator found wrong

    @property
    def total_reward(self) -> float:
        return sum(step.reward for step in self.steps)

    def abridged(self) -> Trajectory:
        """Every action and reward stays, so the episode can still be replayed."""
        if len(self.steps) <= WHOLE or self.steps[0].view:  # a compressed agent's calls build on each other
            return self
        kept = set(telling([step.reward for step in self.steps])[:WHOLE])
        steps = (
            step if at in kept else _omitted(step.action, step.reward, step.parse_failed)
            for at, step in enumerate(self.steps)
        )
        return self.model_copy(update={"steps": tuple(steps)})


def telling(rewards: Sequence[float]) -> list[int]:
    """The steps, most telling first: in turns the opening, unusual rewards with what led to them, and the end."""
    count, usual = len(rewards), median(rewards or [0])
    ranks: list[float] = [min(at, 2 * (count - at)) for at in range(count)]
    unusual = sorted((at for at in range(count - 1) if rewards[at] != usual), key=lambda at: -abs(rewards[at] - usual))
    for rank, at in enumerate(unusual, 1):
        for before in range(min(at, 2) + 1):
            ranks[at - before] = min(ranks[at - before], rank * (1 + 2 * before) - 0.5)
    return sorted(range(count), key=ranks.__getitem__)


@functools.lru_cache(4096)
def _omitted(action: str, reward: float, parse_failed: bool) -> Step:
    return Step(scene="", action=action, reward=reward, parse_failed=parse_failed, omitted=True)
