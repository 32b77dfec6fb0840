"""A short task that turns on one early fact. It shows what a compressor forgets, and needs no extra."""

import random
from typing import Any

from ..base import Observation, TextEnv
from ..errors import BadInput

LEVERS = ("red", "green", "blue", "yellow", "white", "black")
ROOMS = ("library", "pantry", "chapel", "armoury", "cellar", "gallery", "nursery", "workshop", "study", "laundry")
THINGS = ("a cracked mirror", "a stuffed owl", "an iron stove", "a rolled carpet", "a stack of crates", "a wall clock")
THINGS += ("a broken harp", "an empty birdcage", "a marble bust", "a spinning wheel", "a sea chest", "a brass lamp")
PLACES = ("under the window", "beside the door", "in the far corner", "against the wall", "in the middle of the floor")
STATES = ("thick with dust", "draped in cobwebs", "worn by long use", "stained by damp", "half hidden by a sheet")


class Vault(TextEnv):
    game, free = "vault", True
    about = "You walk through an old house to its vault, which one of six levers opens. A wrong lever seals it."
    rules = (
        "Something in an early room says which lever opens the vault, and nothing later repeats it. The vault is in "
        "the last room. Pulling the right lever there pays 1, and pulling another ends the episode with 0."
    )
    actions = ("walk on", *(f"pull {colour}" for colour in LEVERS))
    default_action = "walk on"

    def __init__(self, task: str = "default", rooms: int = 6) -> None:
        if not isinstance(rooms, int) or not 2 <= rooms <= 10_000:
            raise BadInput(f"rooms must be a whole number from 2 to 10,000, not {rooms!r}.")
        super().__init__()
        self.step_cap = rooms + 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._rng, self._room = random.Random(seed), 1
        self._lever, self._told = self._rng.choice(LEVERS), self._rng.randint(1, 2)
        return self._observe(), {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._room == self.step_cap:
            won = action == f"pull {self._lever}"
            return self._said("The vault opens." if won else "The vault stays shut."), float(won), True, False, {}
        self._room += 1
        return self._observe(), 0.0, False, False, {}

    def solver_action(self) -> str:
        return f"pull {self._lever}" if self._room == self.step_cap else "walk on"

    def _observe(self) -> Observation:
        rng, arrived = self._rng, self._room == self.step_cap
        self.actions = Vault.actions[1:] if arrived else Vault.actions[:1]  # before the vault, one can only walk on
        self.default_action = self.actions[0]
        if arrived:
            return self._said("You stand before the vault and its six levers. The way ends here: pull one.")
        sights = [f"There is {thing} {rng.choice(PLACES)}, {rng.choice(STATES)}." for thing in rng.sample(THINGS, 3)]
        if self._room == self._told:
            sights.insert(rng.randint(1, 2), f'A scrap of paper reads: "pull the {self._lever} lever".')
        return self._said(f"Room {self._room} is a {rng.choice(ROOMS)}. {' '.join(sights)} A door leads on.")

    def _said(self, text: str) -> Observation:
        return Observation(mission="Walk on until you reach the vault, then open it.", text=text)
