"""What a search came to. The terminal, `--json`, MLflow and the report all print this one object."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Self

from ...metrics import Estimate, paired

UNCHANGED = Estimate(0.0, 0.0, 0.0)  # of a program over itself
UNMEASURED = Estimate(0.0, None, None)


@dataclass(frozen=True)
class Result:
    """The returned program against the start, on examples that the search did not learn from."""

    improved: bool  # False: the returned program is the start
    reason: str  # why it was kept, or why nothing was and what would help
    diff: str = ""  # instructions and demonstrations
    origins: tuple[str, ...] = ()  # a line for each kept edit: where it came from
    start_score: float | None = None  # these two are None if nothing was measured
    result_score: float | None = None
    gain: Estimate = UNCHANGED  # the mean paired difference, with its 95% interval
    examples: int = 0  # that these figures are of

    def measured(self, start: Sequence[float], result: Sequence[float]) -> Self:
        """With the figures of these scores, which are in the same order of examples."""
        difference = paired(start, result)
        gain = Estimate(difference.mean, difference.low, difference.high) if self.improved else UNCHANGED
        scores = {"start_score": fmean(start), "result_score": fmean(result if self.improved else start)}
        return replace(self, **scores, gain=gain, examples=len(start))

    @property
    def figures(self) -> dict[str, float]:
        """Under the names of MLflow's metrics. Those that are unknown are left out."""
        figures = {"start_score": self.start_score, "result_score": self.result_score, "improved": self.improved}
        if self.examples or not self.improved:
            figures |= {"gain": self.gain.mean, "gain_low": self.gain.low, "gain_high": self.gain.high}
        return {name: float(value) for name, value in figures.items() if value is not None}

    def as_data(self) -> dict[str, Any]:
        return asdict(self) | {"gain": self.gain._asdict(), "origins": list(self.origins)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(**data | {"gain": Estimate(**data["gain"]), "origins": tuple(data["origins"])})

    def __str__(self) -> str:
        if self.start_score is None or self.result_score is None:
            return self.reason
        if not self.improved:
            return f"{self.reason} The start scores {self.start_score:.3f} on {self.examples} unseen examples."
        mean, low, high = self.gain
        interval = "" if low is None else f" (95% interval {low:+.3f} to {high:+.3f})"
        scores = f"from {self.start_score:.3f} to {self.result_score:.3f}"
        return f"{self.reason} On {self.examples} unseen examples the score went {scores}: {mean:+.3f}{interval}."
