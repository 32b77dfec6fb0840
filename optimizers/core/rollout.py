"""The record of one call of a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dspy

from ...programs import Trajectory, Usage
from ...programs.runtime.instructions import Prompts


class Call(NamedTuple):
    predictor: str
    inputs: dict[str, Any]  # as they were when it was made
    outputs: dict[str, Any]


class Attempt(NamedTuple):
    """A call, whatever became of it."""

    call: Call
    kept: bool = True  # False if it failed, or if the program set it aside, as `dspy.BestOfN` does
    unparsed: str | None = None  # the reply, if it could not be parsed


@dataclass
class Rollout:
    """One call of a program. It has a trajectory if the program is an agent that played to the end."""

    key: str
    example: dspy.Example
    prompts: Prompts
    score: float  # of a failed call: never above an answer's, so it falls when a worse answer is seen
    feedback: str
    trajectory: Trajectory | None
    trace: Sequence[Call]  # the calls that led to the prediction
    usage: Usage
    requests: int  # the distinct ones; unlike `usage`, this does not depend on timing
    seconds: float
    prediction: dspy.Prediction | None = None  # None if the program gave none
    inference_seed: int | None = None
    error: str = ""  # why the call failed, if it did
    attempts: Sequence[Attempt] = ()  # `trace`, with the calls that failed or were set aside
    full_marks: float = 1.0
    # The metric's feedback on one predictor. It is asked for on first use, since a judge may charge for it.
    advice: Callable[[str], str] = field(default=lambda predictor: "", repr=False, compare=False)

    @property
    def failed(self) -> bool:
        """Whether the metric gave no score: a reply did not parse, or something raised an exception."""
        return bool(self.error)

    @property
    def won(self) -> bool:
        """As the environment says, or else if it ended an episode that scores above 0. Answers need full marks."""
        if self.failed or self.trajectory is None:
            return not self.failed and self.score >= self.full_marks
        if self.trajectory.won is None:
            return self.trajectory.ending == "terminated" and self.score > 0
        return self.trajectory.won
