"""The record of one call of a program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy

from ...programs import Trajectory, Usage
from ...programs.runtime.instructions import Prompts


class Call(NamedTuple):
    predictor: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]


@dataclass(frozen=True)
class Rollout:
    """One call of a program. It has a trajectory if the program is an agent, and DSPy's trace otherwise."""

    key: str
    example: dspy.Example
    prompts: Prompts
    score: float
    feedback: str
    trajectory: Trajectory | None
    trace: Sequence[Call]
    usage: Usage
    requests: int  # the distinct ones; unlike `usage`, this does not depend on timing
    seconds: float
    prediction: dspy.Prediction | None = None  # None if DSPy could not parse a reply
    inference_seed: int | None = None

    @property
    def won(self) -> bool:
        """As the environment says, or else whether the score is positive."""
        return self.score > 0 if self.trajectory is None or self.trajectory.won is None else self.trajectory.won
