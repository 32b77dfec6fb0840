"""A task that turns on several facts, met at different times. A compressor must add each to those it carries."""

import random
from typing import Any

from ..base import Observation, TextEnv
from ..errors import BadInput
from .vault import PLACES, ROOMS, STATES, THINGS

METALS = ("iron", "copper", "silver", "bronze", "golden", "leaden")
PASSWORDS = ("heron", "maple", "amber", "comet", "thistle", "walnut", "otter", "ember", "falcon", "pebble")


class Gates(TextEnv):
    game, free = "gates", True
    about = "You walk through an old house to a row of gates, each with its own password. A wrong word ends the game."
    rules = (
        "Each gate's password is given once, in one of the rooms. The gates come after the last room, in another "
        "order. Passing them all pays 1, and a wrong word ends the episode with 0."
    )
    actions = ("walk on", *(f"say {word}" for word in PASSWORDS))
    default_action = "walk on"

    def __init__(self, task: str = "default", rooms: int = 8, gates: int = 3) -> None:
        if not isinstance(gates, int) or not 1 <= gates <= len(METALS):
            raise BadInput(f"gates must be a whole number from 1 to {len(METALS)}, not {gates!r}.")
        if not isinstance(rooms, int) or not gates <= rooms <= 10_000:
            raise BadInput(f"rooms must be a whole number from {gates} (one for each gate) to 10,000, not {rooms!r}.")
        super().__init__()
        self._rooms, self._count, self.step_cap = rooms, gates, rooms + gates

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._rng = rng = random.Random(seed)
        self._gates = list(zip(rng.sample(METALS, self._count), rng.sample(PASSWORDS, self._count), strict=True))
        self._notes = dict(zip(rng.sample(range(self._rooms), self._count), self._gates, strict=True))
        self._at = 0  # the rooms, and then the gates
        return self._observe(), {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._at >= self._rooms and action != self.solver_action():
            ending = {"won": False, "progress": (self._at - self._rooms) / self._count}
            return self._said("The gate stays shut."), 0.0, True, False, ending
        self._at += 1
        if self._at == self.step_cap:
            return self._said("The last gate opens."), 1.0, True, False, {"won": True, "progress": 1.0}
        return self._observe(), 0.0, False, False, {}

    def solver_action(self) -> str:
        return "walk on" if self._at < self._rooms else f"say {self._gates[self._at - self._rooms][1]}"

    def _observe(self) -> Observation:
        rng, arrived = self._rng, self._at >= self._rooms
        self.actions = Gates.actions[1:] if arrived else Gates.actions[:1]
        self.default_action = self.actions[0]
        if arrived:
            return self._said(f"The {self._gates[self._at - self._rooms][0]} gate bars the way. Say its password.")
        sights = [f"There is {thing} {rng.choice(PLACES)}, {rng.choice(STATES)}." for thing in rng.sample(THINGS, 3)]
        if note := self._notes.get(self._at):
            sights.insert(rng.randint(1, 2), f'Chalk on the floor says: "the {note[0]} gate opens to {note[1]}".')
        return self._said(f"Room {self._at + 1} is a {rng.choice(ROOMS)}. {' '.join(sights)} A door leads on.")

    def _said(self, text: str) -> Observation:
        return Observation(mission="Walk on until you reach the gates, then pass each with its password.", text=text)
