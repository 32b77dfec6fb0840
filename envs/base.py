"""What every text environment offers."""

import re
from collections.abc import Sequence
from typing import Any, TypedDict

import gymnasium
from gymnasium import spaces


class Observation(TypedDict):
    mission: str
    text: str


class AnyText(spaces.Text):
    """Any string. Gymnasium's own `Text` admits a fixed alphabet only."""

    def __init__(self) -> None:
        super().__init__(max_length=80)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class Choice(spaces.Space[str]):
    """One of a few named actions."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return self.names[self.np_random.integers(len(self.names))]

    def contains(self, x: Any) -> bool:
        return x in self.names


class TextEnv(gymnasium.Env[Observation, str]):
    """A game played in words.

    `info` may hold `carrying` and `pose` (short texts) and `blocked` (the action changed nothing).
    """

    game: str  # names the folder of prompts
    actions: tuple[str, ...]
    default_action: str  # played when a reply holds no usable action
    step_cap: int | None = None  # where an episode is stopped, if before the game's own limit
    things: re.Pattern[str] | None = None  # finds the name of an object in a mission or a scene

    def __init__(self) -> None:
        self.observation_space = spaces.Dict({"mission": AnyText(), "text": AnyText()})  # pyright: ignore
        self.action_space = Choice(self.actions)

    def winning_actions(self) -> tuple[str, ...]:
        """The actions that begin a shortest win from here, or none if that is unknown. Changes no state."""
        return ()

    def solver_action(self) -> str | None:
        """The next move of the game's solver bot, if it has one. It must have played every move so far."""
        return None
