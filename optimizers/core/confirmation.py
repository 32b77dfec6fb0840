"""The last gate of every search: start and result play unseen examples, for as long as the outcome is unclear."""

import math
import random
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean, pvariance

import dspy

from ...programs import BudgetSpent
from .result import Result
from .rollout import Rollout
from .rollouts import Episode, Rollouts

# Bars for the lead: the sum of the paired differences, in standard deviations of what coin flips would give it.
PLAIN = 2.6  # ends the confirmation at once: seven wins and no loss
CLEAR = 1.45  # is needed once the examples are spent, and more if few of them differ: four wins and no loss
SUPPORTED = 0.6  # is enough then, if the search's own evidence is beyond what the luckiest of its edits would have
FIRST_LOOK = 8  # examples

Player = Callable[[dspy.Example], Episode]


def hold_out(
    trainset: Sequence[dspy.Example], valset: Sequence[dspy.Example], most: int, seed: int, share: float = 0.4
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """The examples to search on, and up to `most` to confirm on. Both are shuffled, since data may be sorted."""
    rng = random.Random(f"{seed} hold out")
    examples = rng.sample(trainset, len(trainset))
    if valset:
        return examples, rng.sample(valset, min(most, len(valset)))
    held = min(most, int(len(examples) * share))
    return examples[held:], examples[:held]


def examples_needed(start: Sequence[float], result: Sequence[float]) -> float:
    """To confirm the gain that these scores suggest, less its standard error. A large gain needs few."""
    if min(len(start), len(result)) < 3:
        return math.inf
    spreads = [pvariance(each) for each in (start, result)]
    gain = fmean(result) - fmean(start) - math.sqrt(spreads[0] / len(start) + spreads[1] / len(result))
    return max(FIRST_LOOK + 2, math.ceil(8 * sum(spreads) / gain**2)) if gain > 1e-12 else math.inf


def lead(differences: Sequence[float]) -> float:
    return sum(differences) / (math.hypot(*differences) or 1)


@dataclass
class Confirmation:
    passed: bool = False
    start: list[Rollout] = field(default_factory=list)
    result: list[Rollout] = field(default_factory=list)
    differences: list[float] = field(default_factory=list)
    exhausted: bool = False  # whether every unseen example was played

    def concluded(self) -> Result:
        """The result, which still lacks its diff."""
        result = Result(self.passed, self.reason)
        scores = ([rollout.score for rollout in side] for side in (self.start, self.result))
        return result.measured(*scores) if self.differences else result

    @property
    def reason(self) -> str:
        if not self.differences:
            return "Nothing was kept: the budget ended before the best candidate could be confirmed, so raise it."
        wins, losses = (sum(sign * each > 1e-12 for each in self.differences) for sign in (1, -1))
        record = f"beat the start on {wins} of {len(self.differences)} unseen examples and lost on {losses}"
        if self.passed:
            return f"The result {record}."
        if fmean(self.differences) <= 0:
            return f"Nothing was kept: the best candidate {record}, so try a larger budget or more examples."
        more = "more examples" if self.exhausted else "a larger budget"
        return f"Nothing was kept: the best candidate {record}, which luck could explain; {more} would tell."


def confirm(
    rollouts: Rollouts,
    start: Player,
    result: Player,
    examples: Sequence[dspy.Example],
    *,
    value: Callable[[Rollout], float] = attrgetter("score"),
    supported: bool = False,
    mended: bool = False,
) -> Confirmation:
    """Each example costs two episodes. If a cap is reached midway, the examples played so far decide.

    `supported` says that the search's own evidence is strong. `mended` says so of evidence from the very examples that
    an edit was written for, which lowers the bar only while the result loses on no unseen one.
    """
    found = Confirmation()
    total = int(min(len(examples), rollouts.left // 2))
    while (done := len(found.differences)) < total:
        batch = examples[done : min(total, max(FIRST_LOOK, done + done // 2))]
        episodes = [play(example) for example in batch for play in (start, result)]
        try:
            played = [episode.future.result() for episode in episodes]
        except CancelledError:
            if not (done and isinstance(rollouts.failure, BudgetSpent)):
                raise
            break
        found.start += played[::2]
        found.result += played[1::2]
        found.differences = [value(b) - value(a) for a, b in zip(found.start, found.result, strict=True)]
        # Savings alone never end it early: a loss in score may just not have come up yet.
        scores = [b.score - a.score for a, b in zip(found.start, found.result, strict=True)]
        if (ahead := lead(found.differences)) <= -CLEAR or min(ahead, lead(scores)) >= PLAIN:
            break
    lenient = supported or (mended and min(found.differences, default=0) >= 0)
    bar = SUPPORTED if lenient else CLEAR + 0.5 / math.sqrt(sum(map(bool, found.differences)) or 1)
    found.passed, found.exhausted = lead(found.differences) >= bar, len(found.differences) == len(examples)
    return found
