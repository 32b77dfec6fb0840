"""The report's tables, as CSV and LaTeX."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pylatexenc.latexencode import unicode_to_latex

from ...metrics import Estimate
from ...optimizers.core.result import Result
from ..display.scoring import written
from .charts import in_order
from .results import Entry, by_example, estimate, grouped, outcome, tokens, won

Rows = list[dict[str, Any]]
LONG = 40  # rows, past which a LaTeX table breaks across pages
OWN_FIGURES = ("progress", "peak_tokens", "dependency")
PERCENT = ("success", "acceptance", "progress")


def cells(entries: Sequence[Entry], fresh: bool = True) -> dict[tuple[str, str], list[Entry]]:
    """The runs of each condition on each task, in the order of their names, without transfers.

    With `fresh`, only those that played fresh examples.
    """
    places = in_order(entry.task for entry in entries)
    own = [r for r in entries if not r.source and (not fresh or (r.episodes and not r.trial))]
    own.sort(key=lambda r: (_natural(r.condition), places.index(r.task)))
    return grouped(own, lambda entry: (entry.condition, entry.task))


def outcomes(entries: Sequence[Entry]) -> list[tuple[str, str, Result]]:
    """The name, task and result of each condition that was searched for."""
    return [
        (f"{runs[0].group}: {runs[0].title}" if runs[0].title else condition, task, result)
        for (condition, task), runs in cells(entries, fresh=False).items()
        if not runs[0].trial and (result := outcome(runs))
    ]


def overall(entries: Sequence[Entry]) -> Rows:
    rows = []
    for (condition, task), runs in cells(entries).items():
        success = estimate([by_example(run.episodes, won) for run in runs])
        score = estimate([by_example(run.episodes) for run in runs])
        figures = result.figures if (result := outcome(runs)) and result.examples else {}
        rows.append(
            {
                "condition": condition,
                "task": task,
                "runs": len(runs),
                "success": success.mean,
                "success low": success.low and max(success.low, 0.0),
                "success high": success.high and min(success.high, 1.0),
                "return": score.mean,
                "return low": score.low,
                "return high": score.high,
                "start": figures.get("start_score"),
                **{name.replace("_", " "): figures.get(name) for name in ("gain", "gain_low", "gain_high")},
            }
        )
    return rows


def by_inference_seed(entries: Sequence[Entry]) -> Rows:
    rows = []
    for (condition, task), runs in cells(entries).items():
        passes = grouped((e for r in runs for e in r.episodes), lambda episode: episode.get("inference_seed", 2))
        rates = {f"success, seed {seed}": fmean(map(won, passes[seed])) for seed in sorted(passes)}
        rows.append({"condition": condition, "task": task} | rates)
    return rows


def costs(entries: Sequence[Entry]) -> Rows:
    rows = []
    for (condition, task), runs in cells(entries).items():
        episodes = [episode for run in runs for episode in run.episodes]
        wins, searches = list(filter(won, episodes)), [run.search for run in runs if run.search]
        row = {
            "condition": condition,
            "task": task,
            "tokens per episode": _mean(list(map(tokens, episodes)), 0),
            "steps per success": _mean([episode["steps"] for episode in wins if "steps" in episode], 1),
            "tokens per success": _mean(list(map(tokens, wins)), 0),
            "search episodes": _mean([search.figures["episodes"] for search in searches], 0),
            "search tokens": _mean([search.figures["tokens"] for search in searches if "tokens" in search.figures], 0),
        }
        own = {
            name.replace("_", " "): _mean([r.figures[name] for r in runs if name in r.figures]) for name in OWN_FIGURES
        }
        rows.append(row | own)
    return rows


def modules(entries: Sequence[Entry]) -> Rows:
    rows = []
    for task, runs in grouped((r for r in entries if r.search), lambda entry: entry.task).items():
        candidates = [each for run in runs if run.search for each in run.search.candidates if each["blamed"]]
        for module, own in sorted(grouped(candidates, lambda each: each["blamed"]).items()):
            accepted = Counter(each["verdict"] for each in own)["accepted"]
            rows.append(
                {
                    "task": task,
                    "module": module,
                    "blamed": len(own),
                    "accepted": accepted,
                    "acceptance": accepted / len(own),
                }
            )
    return rows


def transfer(entries: Sequence[Entry], across: str) -> Rows:
    """`across` is "task" or "model". The diagonal holds each program where it was optimized."""
    other = "model" if across == "task" else "task"
    moved = [(r.source, r) for r in entries if r.source and getattr(r.source, other) == getattr(r, other)]
    pairs = moved + [(s, s) for s in {id(source): source for source, _ in moved}.values() if s.episodes]
    found = grouped(pairs, lambda pair: (pair[0].condition, getattr(pair[0], across), getattr(pair[1], across)))
    return [
        {
            "condition": condition,
            "optimized on": origin,
            "played on": target,
            "success": fmean(r.success for _, r in each),
        }
        for (condition, origin, target), each in sorted(found.items())
    ]


TABLES: dict[str, tuple[str, Callable[[Sequence[Entry]], Rows]]] = {
    "results": ("Success, return and gain on fresh examples, with 95% intervals over examples and runs", overall),
    "by_inference_seed": ("Success for each inference seed", by_inference_seed),
    "costs": ("Steps and tokens of the fresh episodes, and the cost of the search", costs),
    "modules": ("The module that the analyzer blamed, and how often its edit was accepted", modules),
    "transfer_tasks": ("Transfer across tasks", lambda entries: transfer(entries, "task")),
    "transfer_models": ("Transfer across models", lambda entries: transfer(entries, "model")),
}


def write_tables(entries: Sequence[Entry], trials: Rows, out: Path) -> dict[str, tuple[str, list[list[str]]]]:
    """Returns the title and the cells, headings first, of each table that has rows."""
    made, document = {}, []
    swept = {"trials": ("The trials of each sweep, on its validation examples", lambda _: trials)}
    for name, (title, build) in (TABLES | swept).items():
        rows = build(entries)
        columns = list(dict.fromkeys(column for row in rows for column, value in row.items() if value is not None))
        for suffix in ("csv", "tex"):
            (out / f"{name}.{suffix}").unlink(missing_ok=True)  # an earlier report's
        if not rows:
            continue
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *([_inert(row.get(column)) for column in columns] for row in rows)])
        texts = _texts(rows, columns)
        align = "".join("l" if isinstance(rows[0].get(column), str) else "r" for column in texts[0])
        (out / f"{name}.tex").write_text(_latex(texts, align))
        made[name] = title, texts
        document.append(f"\\section*{{{_escaped(title)}}}\n\\input{{{name}}}")
    (out / "tables.tex").write_text(
        "\\documentclass{article}\n\\usepackage[T1]{fontenc}\n\\usepackage{amssymb,booktabs,longtable}\n"
        "\\usepackage[landscape,margin=15mm]{geometry}\n\\begin{document}\n\\small\n"
        + "\n\n".join(document)
        + "\n\\end{document}\n"
    )
    return made


def _texts(rows: Rows, columns: list[str]) -> list[list[str]]:
    """For people: rounded, and with each interval beside its mean."""

    def cell(row: dict[str, Any], column: str) -> str:
        if not isinstance(value := row.get(column), float):
            return written(value, "," if isinstance(value, int) else "")
        form = ",.0f" if abs(value) >= 1000 else ".1f" if "steps" in column else "+" * (column == "gain") + ".3f"
        ranged = Estimate(value, row.get(f"{column} low"), row.get(f"{column} high"))
        return written(ranged, ".1%" if column.partition(",")[0] in PERCENT else form)

    shown = [column for column in columns if not column.endswith((" low", " high"))]
    return [shown, *([cell(row, column) for column in shown] for row in rows)]


def _latex(texts: list[list[str]], align: str) -> str:
    head, *body = (" & ".join(f"{{{_escaped(text)}}}" for text in row) + " \\\\" for row in texts)
    kind = "longtable" if len(body) > LONG else "tabular"
    rule = "\\midrule" + "\\endhead" * (kind == "longtable")
    return "\n".join(
        [f"\\begin{{{kind}}}{{{align}}}", "\\toprule", head, rule, *body, "\\bottomrule", f"\\end{{{kind}}}\n"]
    )


def _escaped(text: str) -> str:
    """Latin and Greek letters need no further package. Other scripts become question marks."""
    text = re.sub(r"[^ -~\u00c0-\u017e\u0391-\u03c9]", "?", " ".join(text.split()))
    return unicode_to_latex(text, unknown_char_policy="replace", unknown_char_warning=False)


def _inert(value: Any) -> Any:
    """A spreadsheet would take some texts for formulas."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _mean(values: Sequence[float], digits: int | None = None) -> float | None:
    if not values:
        return None
    return fmean(values) if digits is None else round(fmean(values), digits or None)


def _natural(text: str) -> list[Any]:
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", text))]
