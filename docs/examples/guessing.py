"""An environment and an agent of one's own: `rapoa optimize --env guessing:Guess --agent guessing:Guesser`."""

import random
from collections.abc import Sequence
from typing import Any

import dspy
from rapoa.programs import Agent, Step


class Guess:
    about = "You guess a secret number, and are told whether it is higher or lower."
    rules = "The number is from 1 to 20. A wrong guess costs 0.1, and the right one pays 1 and ends the game."
    actions = tuple(str(number) for number in range(1, 21))
    step_cap = 8

    def reset(self, seed: int) -> tuple[dict[str, str], dict[str, Any]]:
        self.secret = random.Random(seed).randint(1, 20)
        return {"mission": "Find the number from 1 to 20.", "text": "Make your first guess."}, {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        won = int(action) == self.secret
        hint = "Right." if won else f"It is {'higher' if self.secret > int(action) else 'lower'} than {action}."
        return hint, 1.0 if won else -0.1, won, False, {"won": won}


class Guesser(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.narrow = dspy.Predict(
            dspy.Signature("mission, hints -> interval", "Say which numbers are still possible.")
        )
        self.choose = dspy.Predict(
            dspy.Signature("interval -> action", "Name one number to guess next, and nothing else.")
        )

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        interval = self.narrow(mission=mission, hints=" ".join(step.scene for step in (*past, seen))).interval
        return {"summary": interval, "action": self.choose(interval=interval).action}
