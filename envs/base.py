"""What every text environment offers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import gymnasium
from gymnasium import spaces

FACTS = ("pose", "carrying")  # keys of `info` that are facts by themselves


class Observation(TypedDict):
    """What the agent is asked to do, and the scene that it sees now."""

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


def ending_of(info: Mapping[str, Any]) -> tuple[bool | None, float | None]:
    """Whether an episode is won, and its progress, as far as the game says."""
    won, progress = info.get("won", info.get("is_success")), info.get("progress")
    return None if won is None else bool(won), None if progress is None else float(progress)


def progress_of(reported: Sequence[float | None]) -> list[float]:
    """Of each episode, if the game measures it. Some say it only at their end, so one that was cut off has none."""
    return [each or 0.0 for each in reported] if any(each is not None for each in reported) else []


def facts_of(info: Mapping[str, Any]) -> dict[str, str]:
    """What a game tells of its state beside the scene, as short texts by name."""
    return {name: info[name] for name in FACTS if info.get(name)} | dict(info.get("facts", ()))


class TextEnv(gymnasium.Env[Observation, str]):
    """A game played in words.

    `info` may hold `pose` and `carrying` (short texts), `facts` (more such texts, by name), `blocked` (the action
    changed nothing), `won`, `progress` (from 0 to 1) and `report` (why the episode failed).
    """

    game: str = ""  # names the folder of a shipped game's prompts
    about: str = ""  # what the game is, for the agent's starting prompts
    advice: str = ""  # how to play it well, for the guided ones
    rules: str = ""  # how it works, for the optimizer alone
    prompts: Mapping[str, str] = {}  # whole starting prompts, by the names of predictors
    actions: tuple[str, ...] = ()  # none, if any text is an action
    default_action: str = ""  # played when a reply holds no usable action
    step_cap: int | None = None  # where an episode is stopped, if before the game's own limit
    size: int | None = None  # how many different episodes there are, from seed 0 on, if they are few
    agent: str = ""  # the shipped agent that plays it, if not the usual ones
    free: bool = False  # whether an episode without a model costs nothing, so that no budget counts it

    def __init__(self) -> None:
        self.observation_space = spaces.Dict({"mission": AnyText(), "text": AnyText()})  # pyright: ignore
        self.action_space = Choice(self.actions) if self.actions else AnyText()

    def __exit__(self, *_: object) -> Literal[False]:
        """Gymnasium's own is declared as if it could swallow an exception."""
        self.close()
        return False

    def accepts(self, action: str) -> bool:
        return action in self.actions if self.actions else bool(action.strip())

    def possible_actions(self) -> tuple[str, ...]:
        """What random play chooses from."""
        return self.actions

    def finish(self) -> tuple[float, dict[str, Any]]:
        """Called if an episode is stopped before the game ends it: a last reward, and more `info`."""
        return 0.0, {}

    def render(self) -> Any:
        """A picture for replays, if the game has one. Otherwise they show its text."""

    @property
    def searchable(self) -> bool:
        return type(self).winning_actions is not TextEnv.winning_actions

    def winning_actions(self) -> tuple[str, ...]:
        """The actions that begin a shortest win from here, or none if that is unknown. Changes no state."""
        return ()

    def gist(self, mission: str, scene: str) -> str:
        """What in a scene matters for the mission, as a good summary would say it; empty if the game cannot tell."""
        return ""

    def solver_action(self) -> str | None:
        """The next move of the game's solver bot, if it has one. It must have played every move so far."""
        return None
