"""Joins MLflow's runs into a report's entries."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ...external.tracking.journal import Journal
from ...external.tracking.mlflow_read import Store
from ...external.tracking.mlflow_run import PARENT
from ...optimizers.core.result import Result
from .results import Entry, Episode, Search, grouped, pairs

Trial = dict[str, Any]  # a row of the table of trials


def read_entries(store: Store, names: Sequence[str]) -> tuple[list[Entry], list[Trial]]:
    runs = _chosen([*store.runs("optimize"), *store.runs("evaluate")], names)
    searches, evaluations = ([r for r in runs if _tag(r, "kind") == kind] for kind in ("optimize", "evaluate"))
    by_folder = grouped(evaluations, _folder)
    with ThreadPoolExecutor(8) as pool:
        episodes = dict(zip(map(_id, evaluations), pool.map(store.episodes, evaluations), strict=True))
        stories = list(pool.map(lambda run: (store.lineage(run), store.result(run)), searches))

    latest, taken, made = {}, set(), {}
    for run, (story, result) in zip(searches, stories, strict=True):
        start, final = (_evaluation(run, tag, by_folder.get(_folder(run), ())) for tag in ("program", "result"))
        taken.add(_id(final))
        entry = _entry(final or run, episodes.get(_id(final), []))
        entry.unit, entry.start = run.data.tags.get(PARENT, _id(run)), episodes.get(_id(start), [])
        result = result or _reconstructed(run, store)
        if not result.examples and (scores := pairs(entry)):
            result = result.measured(*(list(side.values()) for side in scores))
        entry.search = Search(
            _name(run), run.data.params, run.data.metrics, story["curve"], story["candidates"], result
        )
        latest[entry.unit, _folder(run)] = made[entry.unit, _name(run)] = entry  # a job that was extended counts once
        if result.improved:
            made[_tag(run, "result")] = entry
    entries, searched = list(latest.values()), set(map(_folder, searches))
    for run in evaluations:
        of_a_search = _tag(run, "label") in ("start", "result") and _folder(run) in searched
        if _id(run) not in taken and not of_a_search and episodes[_id(run)]:
            entry = _entry(run, episodes[_id(run)])
            source = made.get((entry.unit, _tag(run, "source"))) or made.get(_tag(run, "program"))
            if source and (source.task, source.model) != (entry.task, entry.model):
                entry.source = source
            entries.append(entry)
    if not entries:
        raise BadInput("These runs' artifacts are missing. Keep the `artifacts` folder beside mlflow.db.")
    trials = _add_standings(store, grouped(entries, lambda entry: entry.unit))
    _tell_apart([entry for entry in entries if not entry.source])
    return entries, trials


def _chosen(runs: list[Any], names: Sequence[str]) -> list[Any]:
    """A folder is known by its journals too, since it may have been renamed, and a path may tell namesakes apart."""
    chosen, known = set(), [*dict.fromkeys(map(_top_name, runs))]
    latest = f"The latest are: {', '.join(known[-20:])}." if known else ""
    for name in map(Path, names):
        folder = name.expanduser() if len(name.parts) > 1 or (name / "journal.db").exists() else "runs" / name
        journals = {_journal_id(path) for path in (*folder.glob("journal.db"), *folder.glob("jobs/*/journal.db"))}
        found = {_id(run) for run in runs if _folder(run) in journals}
        if not found or len(name.parts) == 1:
            found |= {_id(run) for run in runs if _top_name(run) == name.name}
        if not found:
            raise BadInput(f"There is no finished run named {name.name!r}. {latest}".strip())
        chosen |= found
    if not runs:
        raise BadInput("There is no finished run yet.")
    return [run for run in runs if not names or _id(run) in chosen]


def _journal_id(path: Path) -> str | None:
    with closing(Journal(path)) as journal:
        return journal.id


def _evaluation(search: Any, tag: str, evaluations: Sequence[Any]) -> Any:
    """Of the program that a tag names. Where a folder has several, the first one after the search is its own."""
    found = [each for each in evaluations if _tag(each, "program") == _tag(search, tag)]
    found = [each for each in found if _task(each) == _task(search)] or found  # a test file may have another name
    later = [each for each in found if each.info.start_time >= search.info.start_time]
    return next(iter(later or found), None)


def _entry(run: Any, episodes: list[Episode]) -> Entry:
    model = " + ".join(sorted({value for name, value in run.data.params.items() if name.endswith("_model")}))
    group, condition = _tag(run, "group"), _tag(run, "condition") or _name(run)
    if (label := _tag(run, "label")) not in ("", "start", "result", "agent"):  # one of several in its folder
        group, condition = group or _name(run), label
    return Entry(run.data.tags.get(PARENT, _id(run)), group, condition, _task(run), model, episodes, run.data.metrics)


def _reconstructed(search: Any, store: Store) -> Result:
    """Release 0.3 stored no result."""
    changed = _tag(search, "program") != _tag(search, "result")
    reason = "The search changed the program." if changed else "Nothing was kept."
    return Result(changed, reason, store.text(search, "diff.txt"))


def _add_standings(store: Store, units: dict[str, list[Entry]]) -> list[Trial]:
    for run in store.runs("compare", finished=False):
        standings = store.standings(run) if _id(run) in units else {}
        for entry in units.get(_id(run), ()):
            entry.standing = standings.get(entry.condition)
    sweeps = [run for run in store.runs("sweep", finished=False) if _id(run) in units]
    return [row for run in sweeps for row in _sweep(run, units[_id(run)], store)]


def _sweep(run: Any, entries: list[Entry], store: Store) -> list[Trial]:
    """Names its winner, and gives its trials."""
    trials, rows = store.data(run, "results.json") or [], []
    best = max((each for each in trials if each["value"] is not None), key=lambda each: each["value"], default=None)
    for trial in trials:
        settings = ", ".join(f"{k} = {f'{v:.4g}' if isinstance(v, float) else v}" for k, v in trial["settings"].items())
        row = {"sweep": run.info.run_name, "trial": trial["number"], "settings": settings}
        verdict = "winner" if trial is best else "pruned" if trial["value"] is None else ""
        rows.append(row | {"validation return": trial["value"], "verdict": verdict})
        for entry in entries if trial is best else ():
            if entry.condition == f"best (trial {trial['number']})":
                alone = f"It scores {entry.score:.3f} on the fresh examples. The start was not measured on them."
                name, entry.standing = next(iter(store.standings(run).items()), ("", Result(True, alone)))
                entry.title = f"The winner is {name or f'trial {trial["number"]} ({settings})'}"
    return rows


def _tell_apart(entries: Sequence[Entry]) -> None:
    """Entries are averaged by condition, so its name must say all that differs."""
    for namesakes in grouped(entries, lambda e: (e.group, e.condition, e.task, e.model)).values():
        units = grouped(namesakes, lambda entry: entry.unit)
        for number, unit in enumerate(units.values(), 1) if len(units) > 1 else ():
            for entry in unit:
                entry.condition += f" (run {number})"
    groups = {entry.group for entry in entries}
    models = Counter(key[:2] for key in {(entry.group, entry.condition, entry.model) for entry in entries})
    for entry in entries:
        if models[entry.group, entry.condition] > 1:
            entry.condition += f" ({entry.model})"
        if len(groups) > 1 and entry.group:
            entry.condition = f"{entry.group}: {entry.condition}"


def _id(run: Any) -> str:
    return run.info.run_id if run else ""


def _tag(run: Any, name: str) -> str:
    return run.data.tags.get(f"rapoa.{name}", "")


def _folder(run: Any) -> str:
    return _tag(run, "folder") or _id(run)


def _task(run: Any) -> str:
    return _tag(run, "task") or run.data.params.get("env", run.data.params.get("program", ""))


def _name(run: Any) -> str:
    """Of its folder."""
    return run.info.run_name.removesuffix(_tag(run, "label")).strip()


def _top_name(run: Any) -> str:
    return _tag(run, "group") or _name(run)
