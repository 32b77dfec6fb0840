"""A short game with rules that the agent is not told. It has no solver, so only its rewards can teach them."""

import random
from typing import Any

from ..base import Observation, TextEnv

PLANTS = ("fern", "orchid", "cactus", "basil", "ivy")
CARE = {"pale": "shade", "curled": "feed", "spotted": "mist"}  # by the look of the leaves; a cactus is left alone
PLACES = ("door", "stove", "window", "pond")
ROUNDS = 4


class Greenhouse(TextEnv):
    game, free, step_cap = "greenhouse", True, ROUNDS
    about = "You tend the plants of a greenhouse. Each needs one kind of care."
    actions = ("feed", "mist", "shade", "wait")
    default_action = "wait"

    def __init__(self, task: str = "default") -> None:
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._rng, self._round, self._thriving = random.Random(seed), 0, 0
        return self._next_plant(), {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        right = action == self._needed
        self._round, self._thriving = self._round + 1, self._thriving + right
        return self._next_plant(), right / ROUNDS, self._round == ROUNDS, False, {"won": self._thriving == ROUNDS}

    def _next_plant(self) -> Observation:
        plant, leaves, place = (self._rng.choice(each) for each in (PLANTS, tuple(CARE), PLACES))
        self._needed = "wait" if plant == "cactus" else CARE[leaves]
        return Observation(mission="Make every plant thrive.", text=f"The {plant} by the {place} looks {leaves}.")
