"""BabyAI-Text: a grid world with missions in English."""

import re
from typing import Any

import numpy as np
from minigrid.core.constants import COLOR_NAMES
from minigrid.utils.baby_ai_bot import BabyAIBot

from ...base import Observation, TextEnv
from ...errors import BadInput
from .level import Level
from .scene import describe
from .search import winning_actions

MAX_DISTRACTORS = 16  # a fuller room rarely leaves every object reachable, so generating one takes very long
THINGS = re.compile(rf"\b(?:{'|'.join(COLOR_NAMES)}) (?:ball|box|key|door)\b")
COMPASS = ("east", "south", "west", "north")


class BabyAI(TextEnv):
    """One task. Eight distractors and 64 steps are the paper's setting; `distractors=0` is BALROG's."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    render_mode = "rgb_array"
    game = "babyai"
    free = True
    actions = ("turn left", "turn right", "go forward", "pick up", "drop", "toggle")  # in Minigrid's order
    default_action = "go forward"

    def __init__(self, task: str, distractors: int = 8) -> None:
        if not isinstance(distractors, int) or not 0 <= distractors <= MAX_DISTRACTORS:
            raise BadInput(f"distractors must be a whole number from 0 to {MAX_DISTRACTORS}, not {distractors!r}.")
        super().__init__()
        self.level = Level(task, distractors)
        self.step_cap = 64 if distractors else None
        self._bot: BabyAIBot | None = None

    @property
    def max_steps(self) -> int:
        """The level's own limit, which is the reward's denominator. Known after `reset`."""
        return self.level.max_steps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._bot = None
        self.level.carrying = None
        return self._observe(self.level.reset(seed=seed)[0]["image"])

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Play one action. Any other text plays the default action, and `info["invalid"]` says so."""
        valid = action in self.actions
        before = self._image, self._pose()
        view, reward, terminated, truncated, _ = self.level.step(
            self.actions.index(action if valid else self.default_action)
        )
        observation, info = self._observe(view["image"])
        info |= {"invalid": not valid, "blocked": before[1] == info["pose"] and np.array_equal(before[0], self._image)}
        return observation, float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.level.get_frame(highlight=True, tile_size=40)

    def winning_actions(self) -> tuple[str, ...]:
        return winning_actions(self.level)

    def gist(self, mission: str, scene: str) -> str:
        """Where the mission's objects are, and whether something is in the way. Of two alike, the nearer counts."""
        lines = sorted(scene.splitlines(), key=lambda line: sum(map(int, re.findall(r"\d+", line))))
        places = {
            name: next((line.partition(name)[2].strip() or "with you" for line in lines if name in line), "not in view")
            for name in THINGS.findall(mission)
        }
        ways = {way: name for name, way in re.findall(r"(?m)^a (?:\w+ )?(\w+ \w+) 1 step (\w+)$", scene)}
        return " ".join(
            f"The {name} is {place}{', but the way is blocked' * (ways.get(place.split()[-1], name) != name)}."
            for name, place in places.items()
        )

    def solver_action(self) -> str | None:
        self._bot = self._bot or BabyAIBot(self.level)
        action: Any = self._bot.replan()
        return self.actions[action] if action < len(self.actions) else None

    def _pose(self) -> str:
        x, y = self.level.agent_pos
        return f"({x}, {y}) facing {COMPASS[self.level.agent_dir]}"

    def _observe(self, image: np.ndarray) -> tuple[Observation, dict[str, Any]]:
        self._image = image
        held = self.level.carrying
        carrying = f"a {held.color} {held.type}" if held else ""
        observation = Observation(mission=self.level.mission, text=describe(image, carrying))
        return observation, {"carrying": carrying, "pose": self._pose()}
