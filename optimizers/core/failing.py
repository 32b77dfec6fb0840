"""What a failed call scores, and how many examples may fail before a run stops."""

from collections import defaultdict

from ...envs.errors import BadInput
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import printable
from .progress import warn
from .rollout import Rollout

UNPARSED = "A reply could not be parsed."  # the model's behaviour, which an edit may mend; never an error
PROGRAMS = 3  # that must fail on an example which none has answered, before the example is blamed and not they
NAMED = 20  # failures that are announced


class TooManyErrors(BadInput):
    """More examples failed than `max_errors` allows."""


class Failures:
    """It is told of rollouts in the order in which an optimizer collects them, so timing changes nothing."""

    def __init__(self, max_errors: float = 10, failure_score: float | None = None) -> None:
        self.max_errors, self._given = max_errors, failure_score
        self.lowest, self.highest = 0.0, 1.0  # of the answers' scores, or those of a metric from 0 to 1
        self._failed: list[Rollout] = []
        self._answered: set[str] = set()
        self._raised: defaultdict[str, set[str]] = defaultdict(set)  # example -> the programs that raised on it
        self._bad: dict[str, Rollout] = {}

    @property
    def score(self) -> float:
        """Of a failed call. Where answers score below 0, it is clearly below the worst of them."""
        return 2 * self.lowest if self._given is None else self._given

    def widen(self, lowest: float, highest: float) -> None:
        self.highest = max(self.highest, highest)
        if lowest < self.lowest:
            self.lowest = lowest
            for rollout in self._failed:
                rollout.score = self.score

    def enter(self, rollout: Rollout, example: str, program: str, by_start: bool) -> None:
        """`example` and `program` are digests. An error counts unless it may be a candidate's own doing."""
        if not rollout.failed:
            self.widen(rollout.score, rollout.score)
            rollout.full_marks = self.highest
            self._answered.add(example)
            return
        rollout.score = self.score
        self._failed.append(rollout)
        if rollout.error == UNPARSED or example in self._bad:
            return
        first = example not in self._raised
        self._raised[example].add(program)
        untried = example not in self._answered and len(self._raised[example]) >= PROGRAMS
        if bad := by_start or untried or not self._answered:
            self._bad[example] = rollout
        if bad or (first and len(self._raised) <= NAMED):
            warn(f"{named(rollout)} failed{'' if by_start else ' under a candidate'}: {rollout.error}")
        if len(self._bad) > self.max_errors:
            raise self.too_many(f"more than max_errors = {self.max_errors}")

    def too_many(self, which: str) -> TooManyErrors:
        count, last = len(self._bad), next(reversed(self._bad.values()))
        return TooManyErrors(
            f"{count} example{'s' * (count > 1)} failed, which is {which}. The last was {named(last)[4:]}: "
            f"{last.error} Mend the cause, remove such examples, or raise max_errors."
        )


def example_key(rollout: Rollout) -> str:
    """An example is the same under every configuration that it is tried with."""
    return digest({name: value for name, value in rollout.example.inputs().items() if name != "configuration"})


def named(rollout: Rollout) -> str:
    inputs = ", ".join(f"{name}={value!r:.100}" for name, value in rollout.example.inputs().items())
    return f"The example {printable(inputs)[:300]}"
