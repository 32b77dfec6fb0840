"""What a report is made of: entries, each a program's fresh episodes with the search that made it, and outcomes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ...metrics import Estimate, over_runs
from ...optimizers.core.result import Result

Episode = dict[str, Any]  # a row of episodes.json


@dataclass
class Search:
    name: str
    settings: dict[str, str]
    figures: dict[str, float]
    curve: list[tuple[int, float]]
    candidates: list[dict[str, Any]]
    result: Result

    @property
    def threshold(self) -> float:
        return float(self.settings.get("threshold", math.nan))


@dataclass
class Entry:
    unit: str  # the id of its comparison, sweep or campaign, or else its own; only within one are entries averaged
    group: str
    condition: str
    task: str
    model: str
    episodes: list[Episode]  # none for a search whose result was not evaluated
    figures: dict[str, float]  # the evaluation's own, such as peak tokens
    search: Search | None = None
    start: list[Episode] = field(default_factory=list)  # the starting program's episodes on the same seeds
    source: Entry | None = None  # if this plays another entry's program, on another task or model
    standing: Result | None = None  # what its comparison or sweep found for its condition
    title: str = ""  # of a sweep's winner

    @property
    def success(self) -> float:
        return fmean(map(won, self.episodes))

    @property
    def score(self) -> float:
        return fmean(episode["score"] for episode in self.episodes)

    @property
    def trial(self) -> bool:
        """A sweep's trials play validation seeds, so their scores are never shown beside fresh ones."""
        return "(validation)" in self.condition


def won(episode: Episode) -> bool:
    return episode.get("won", episode["score"] > 0)


def tokens(episode: Episode) -> int:
    return episode["prompt_tokens"] + episode["completion_tokens"] + episode.get("reused_tokens", 0)


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_example(
    episodes: Sequence[Episode], value: Callable[[Episode], float] = lambda e: e["score"]
) -> dict[Any, float]:
    found = grouped(episodes, lambda episode: episode.get("seed", episode.get("example", "")))
    return {example: fmean(map(value, found[example])) for example in sorted(found)}


def estimate(runs: Sequence[dict[Any, float]], signed: bool = False) -> Estimate:
    """Runs on different examples get no interval."""
    if any(run.keys() != runs[0].keys() for run in runs):
        return Estimate(fmean(fmean(run.values()) for run in runs), None, None)
    return over_runs([list(run.values()) for run in runs], signed=signed)


def pairs(entry: Entry) -> tuple[dict[Any, float], dict[Any, float]] | None:
    """The scores of the start and of the result, if both played the same examples."""
    start, final = by_example(entry.start), by_example(entry.episodes)
    return (start, final) if start and start.keys() == final.keys() else None


def outcome(runs: Sequence[Entry]) -> Result | None:
    """Of one condition on one task: the very result that the command printed, or else that of its runs together."""
    if runs[0].standing:
        return runs[0].standing
    results, scores = [run.search.result for run in runs if run.search], list(filter(None, map(pairs, runs)))
    if len(results) < 2:
        return next(iter(results), None)
    kept = sum(result.improved for result in results)
    reason = f"{kept} of {len(results)} runs kept a change."
    if len(scores) < len(results):
        return Result(bool(kept), reason)
    before, after = (fmean(fmean(pair[side].values()) for pair in scores) for side in (0, 1))
    result = Result(bool(kept), reason, start_score=before, result_score=after, examples=len(scores[0][0]))
    gains = [{example: final[example] - start[example] for example in start} for start, final in scores]
    return replace(result, gain=estimate(gains, signed=True)) if kept else result
