"""Joins MLflow's runs into results: a program's fresh episodes, with the search that made it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ...envs.errors import BadInput
from ...external.tracking.mlflow_read import Store
from ...metrics import Estimate, over_runs

Episode = dict[str, Any]  # a row of episodes.json


@dataclass
class Search:
    name: str
    settings: dict[str, str]
    figures: dict[str, float]
    curve: list[tuple[int, float]]
    candidates: list[dict[str, Any]]

    @property
    def threshold(self) -> float:
        return float(self.settings.get("threshold", math.nan))


@dataclass
class Result:
    group: str
    condition: str
    task: str
    model: str
    episodes: list[Episode]
    figures: dict[str, float]  # the evaluation's own, such as peak tokens
    search: Search | None = None
    start: list[Episode] = field(default_factory=list)  # the starting program's episodes on the same seeds
    source: Result | None = None  # if this plays another result's program, on another task or model

    @property
    def success(self) -> float:
        return fmean(map(won, self.episodes))

    @property
    def gain(self) -> float:
        return fmean(e["score"] for e in self.episodes) - fmean(e["score"] for e in self.start)


def won(episode: Episode) -> bool:
    return episode.get("won", episode["score"] > 0)


def tokens(episode: Episode) -> int:
    return episode["prompt_tokens"] + episode["completion_tokens"] + episode.get("reused_tokens", 0)


def grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def estimate(runs: Sequence[Sequence[Episode]], value: Callable[[Episode], float]) -> Estimate:
    """Runs on different seeds get no interval."""
    seeds = [grouped(episodes, lambda episode: episode.get("seed", episode.get("example"))) for episodes in runs]
    scores = [[fmean(map(value, run[seed])) for seed in sorted(run)] for run in seeds]
    if any(run.keys() != seeds[0].keys() for run in seeds):
        return Estimate(fmean(map(fmean, scores)), None, None)
    return over_runs(scores)


def read_results(store: Store, names: Sequence[str]) -> list[Result]:
    searches, evaluations = list(store.runs("optimize")), list(store.runs("evaluate"))
    known = dict.fromkeys(map(_top_name, evaluations))
    if (unknown := [name for name in names if name not in known]) or not known:
        wanted = f"named {unknown[0]!r}" if unknown else "yet"
        raise BadInput(f"There is no finished run {wanted}. The latest are: {', '.join([*known][-20:]) or 'none'}.")
    evaluations = [run for run in evaluations if not names or _top_name(run) in names]
    by_folder = grouped(evaluations, _folder)
    searches = [run for run in searches if _folder(run) in by_folder]
    with ThreadPoolExecutor(8) as pool:
        episodes = dict(
            zip((run.info.run_id for run in evaluations), pool.map(store.episodes, evaluations), strict=True)
        )
        stories = list(pool.map(store.lineage, searches))

    results, taken, made = [], set(), {}
    for run, story in zip(searches, stories, strict=True):
        start, final = (_evaluation(run, tag, by_folder[_folder(run)]) for tag in ("rapoa.program", "rapoa.result"))
        if final and episodes[final.info.run_id]:
            unnamed = start and start.data.tags.get("rapoa.label") == "start"  # under another label it is a result too
            taken |= {final.info.run_id, *([start.info.run_id] if start and unnamed else [])}
            result = _result(final, episodes[final.info.run_id])
            result.search = Search(_name(run), run.data.params, run.data.metrics, story["curve"], story["candidates"])
            result.start = episodes[start.info.run_id] if start else []
            results.append(result)
            made[result.group, _name(run)] = result
            if start is not final:
                made[run.data.tags["rapoa.result"]] = result
    for run in evaluations:
        if run.info.run_id not in taken and episodes[run.info.run_id]:
            result, tags = _result(run, episodes[run.info.run_id]), run.data.tags
            source = made.get((result.group, tags.get("rapoa.source"))) or made.get(tags.get("rapoa.program"))
            if source and (source.task, source.model) != (result.task, result.model):
                result.source = source
            results.append(result)
    _tell_apart([result for result in results if not result.source])
    return results


def _evaluation(search: Any, tag: str, evaluations: Sequence[Any]) -> Any:
    """Of the program that a tag names. Where a folder has several, the first one after the search is its own."""
    wanted = search.data.tags.get(tag)
    found = [each for each in evaluations if wanted and each.data.tags.get("rapoa.program") == wanted]
    found = [each for each in found if _task(each) == _task(search)] or found  # a test file may have another name
    later = [each for each in found if each.info.start_time >= search.info.start_time]
    return next(iter(later or found), None)


def _result(run: Any, episodes: list[Episode]) -> Result:
    tags, params = run.data.tags, run.data.params
    model = " + ".join(sorted({value for name, value in params.items() if name.endswith("_model")}))
    group, condition = tags.get("rapoa.group", ""), tags.get("rapoa.condition") or _name(run)
    if (label := tags.get("rapoa.label", "agent")) not in ("start", "result", "agent"):  # one of several in its folder
        group, condition = group or _name(run), label
    return Result(group, condition, _task(run), model, episodes, run.data.metrics)


def _tell_apart(results: Sequence[Result]) -> None:
    """Results are averaged by condition, so its name must say all that differs."""
    groups, models = (
        {r.group for r in results},
        Counter(key[:2] for key in {(r.group, r.condition, r.model) for r in results}),
    )
    for result in results:
        if models[result.group, result.condition] > 1:
            result.condition += f" ({result.model})"
        if len(groups) > 1 and result.group:
            result.condition = f"{result.group}: {result.condition}"


def _folder(run: Any) -> str:
    return run.data.tags.get("rapoa.folder", run.info.run_id)


def _task(run: Any) -> str:
    return run.data.params.get("env", run.data.params.get("program", ""))


def _name(run: Any) -> str:
    """Of its folder."""
    return run.info.run_name.removesuffix(run.data.tags.get("rapoa.label", "")).strip()


def _top_name(run: Any) -> str:
    return run.data.tags.get("rapoa.group") or _name(run)
