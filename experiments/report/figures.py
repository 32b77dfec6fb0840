"""The report's figures. Each is left out if the runs hold nothing for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ...external.tracking.gains import gains_chart
from ...programs.workflows import WORKFLOWS
from . import tables
from .charts import COLOURS, STYLE, heatmap, legend, looks, panels, percent, short, thousands, whole_ticks
from .results import Entry, grouped, tokens

Entries = Sequence[Entry]
ENDS = 20  # rows from each end of a long chart of gains


def gains(entries: Entries) -> Figure | None:
    found = [each for each in tables.outcomes(entries) if each[2].examples]
    several = len({task for _, task, _ in found}) > 1
    rows = [(f"{name}, {short(task)}" if several else name, result) for name, task, result in found]
    rows.sort(key=lambda row: -row[1].gain.mean)
    del rows[ENDS:-ENDS]
    return gains_chart(rows) if rows else None


def success(entries: Entries) -> Figure | None:
    rates = {key: fmean(run.success for run in runs) for key, runs in tables.cells(entries).items()}
    return heatmap(rates) if rates else None


def _looks(found: Mapping[tuple[str, str], Entries]) -> dict[str, dict[str, Any]]:
    """Where there are too many conditions to tell apart, the best ones are."""
    runs = grouped((run for cell in found.values() for run in cell), lambda run: run.condition)
    scores = {name: fmean([run.score for run in own if run.episodes] or [-math.inf]) for name, own in runs.items()}
    return looks(runs if len(runs) <= len(COLOURS) else sorted(runs, key=lambda name: -scores[name]))


def curves(entries: Entries) -> Figure | None:
    found = {
        key: runs
        for key, cell in tables.cells(entries, fresh=False).items()
        if (runs := [r for r in cell if r.search and r.search.curve and not _learns(r)])
    }
    if not found:
        return None
    figure, axes = panels(_tasks(found), "cycle", "score")
    styles = _looks(found)
    for (condition, task), runs in found.items():
        for search in filter(None, (run.search for run in runs)):
            accepted = {each["judged"] for each in search.candidates if each["verdict"] == "accepted"}
            marked = [index for index, (cycle, _) in enumerate(search.curve) if cycle in accepted]
            style = styles[condition] | {"linewidth": 0.9, "alpha": 1 if len(runs) == 1 else 0.55}
            axes[task].plot(*zip(*search.curve, strict=True), markevery=marked, markersize=3, **style)
            (cycle, height), result = search.curve[-1], search.result
            end = (height if result.improved else search.curve[0][1]) if not result.examples else result.result_score
            style |= {"linestyle": ":", "markevery": [1], "markerfacecolor": "white", "markersize": 5}
            axes[task].plot([cycle, cycle + max(1, cycle / 12)], [height, end], **style)
        whole_ticks(axes[task].xaxis)
    legend(figure, styles)
    return figure


def learning(entries: Entries) -> Figure | None:
    """The reward of a policy's batches, as a running mean of up to five."""
    cells = tables.cells(entries, fresh=False)
    found = {key: runs for key, cell in cells.items() if (runs := list(filter(_learns, cell)))}
    if not found:
        return None
    figure, axes = panels(_tasks(found), "episodes", "shaped reward")
    styles = {name: style | {"marker": ""} for name, style in _looks(found).items()}
    for (condition, task), runs in found.items():
        for search in filter(None, (run.search for run in runs)):
            rewards = [reward for _, reward in search.curve]
            episodes = [
                min(batch * int(search.settings["batch_size"]), search.figures["episodes"]) for batch, _ in search.curve
            ]
            smooth = [fmean(rewards[max(at - 4, 0) : at + 1]) for at in range(len(rewards))]
            axes[task].plot(episodes, rewards, alpha=0.25, linewidth=0.6, **styles[condition] | {"marker": "."})
            axes[task].plot(episodes, smooth, linewidth=1.2, **styles[condition])
    legend(figure, styles)
    return figure


def _learns(entry: Entry) -> bool:
    return bool(entry.search and entry.search.settings.get("optimizer") == "arc")


def workflows(entries: Entries) -> Figure | None:
    shares = {}
    found = {
        key: used
        for key, runs in tables.cells(entries).items()
        if (used := [e["workflow"] for r in runs for e in r.episodes if "workflow" in e])
    }
    for (condition, task), used in found.items():
        if condition.rpartition(": ")[2] not in WORKFLOWS:
            name = f"{condition}, {task}" if len(_tasks(found)) > 1 else condition
            shares |= {(name, workflow): used.count(workflow) / len(used) for workflow in WORKFLOWS}
    return heatmap(shares, label="share of questions") if shares else None


def _by_threshold(entries: Entries) -> dict[tuple[str, str, float], float]:
    """Success for each series, task and threshold, in the groups that try more than one finite threshold."""
    found = []
    searched = [
        (r, r.search) for r in entries if r.search and r.episodes and r.group and math.isfinite(r.search.threshold)
    ]
    units = grouped(searched, lambda pair: pair[0].unit).values()
    varied = [unit for unit in units if len({search.threshold for _, search in unit}) > 1]
    for run, search in (pair for unit in varied for pair in unit):
        series = search.settings["pressure"].upper() if search.settings.get("protocol") == "paper" else "race"
        found.append((f"{run.group}: " * (len(varied) > 1) + series, run.task, search.threshold, run.success))
    return {key: fmean(each[3] for each in runs) for key, runs in sorted(grouped(found, lambda each: each[:3]).items())}


def threshold_curve(entries: Entries) -> Figure | None:
    if not (found := _by_threshold(entries)):
        return None
    figure, axes = panels(_tasks(found), "acceptance threshold δ", "success")
    styles = looks(key[0] for key in found)
    for (series, task), keys in grouped(found, lambda key: key[:2]).items():
        axes[task].plot(
            [key[2] for key in keys], [found[key] for key in keys], markersize=4, linewidth=1, **styles[series]
        )
        axes[task].set_ylim(-0.03, 1.03)
        percent(axes[task].yaxis)
    legend(figure, styles)
    return figure


def threshold_heatmap(entries: Entries) -> Figure | None:
    cells = {
        (f"{series}, δ = {delta:.3g}", task): rate for (series, task, delta), rate in _by_threshold(entries).items()
    }
    return heatmap(cells) if cells else None


def _scatter(entries: Entries, point: Callable[[Entry], tuple[float, float] | None], x: str, y: str) -> Figure | None:
    """A mark for each condition, at the mean of its runs. With success on the y axis, the Pareto front is drawn."""
    cells = tables.cells(entries)
    found = {key: each for key, runs in cells.items() if (each := list(filter(None, map(point, runs))))}
    if not found:
        return None
    figure, axes = panels(_tasks(found), x, y)
    styles = {name: style | {"linestyle": "none"} for name, style in _looks({k: cells[k] for k in found}).items()}
    means = {key: tuple(map(fmean, zip(*points, strict=True))) for key, points in found.items()}
    for (condition, task), points in found.items():
        if len(points) > 1:
            axes[task].plot(*zip(*points, strict=True), markersize=2.5, alpha=0.35, **styles[condition])
        axes[task].plot(*means[condition, task], markersize=5, clip_on=False, **styles[condition])
    for task, panel in axes.items():
        panel.set_xlim(0, 1.1 * panel.dataLim.x1 or 1)
        whole_ticks(panel.xaxis)
        thousands(panel.xaxis)
        if y == "success":
            own = [mean for key, mean in means.items() if key[1] == task]
            front = sorted(p for p in own if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in own))
            panel.step(*zip(*front, strict=True), where="post", color="grey", linewidth=0.8, zorder=0)
            panel.set_ylim(0, 1)
            percent(panel.yaxis)
        else:
            panel.axhline(0, color="grey", linewidth=0.8, zorder=0)
    legend(figure, styles)
    return figure


def pareto(entries: Entries) -> Figure | None:
    return _scatter(entries, lambda r: (fmean(map(tokens, r.episodes)), r.success), "tokens per episode", "success")


def peak_tokens(entries: Entries) -> Figure | None:
    def point(entry: Entry) -> tuple[float, float] | None:
        return (entry.figures["peak_tokens"], entry.success) if "peak_tokens" in entry.figures else None

    return _scatter(entries, point, "peak tokens", "success")


def gain_against(cost: str) -> Callable[[Entries], Figure | None]:
    def point(entry: Entry) -> tuple[float, float] | None:
        known = entry.search and entry.search.result.examples and cost in entry.search.figures
        return (entry.search.figures[cost], entry.search.result.gain.mean) if entry.search and known else None

    return lambda entries: _scatter(entries, point, f"{cost} of the search", "gain in fresh return")


def per_success(entries: Entries) -> Figure | None:
    rows = tables.costs(entries)
    columns = [name for name in ("steps per success", "tokens per success") if any(row[name] for row in rows)]
    if not columns:
        return None
    conditions, tasks = (len({row[name] for row in rows}) for name in ("condition", "task"))
    figure = Figure(((0.75 * tasks + 0.6) * len(columns), 0.3 * conditions + 0.4))
    figure.subplots_adjust(wspace=0.08)
    for index, column in enumerate(columns):
        axes = figure.add_subplot(1, len(columns), index + 1)
        heatmap({(row["condition"], row["task"]): row[column] for row in rows}, label=column, axes=axes)
        axes.tick_params(labelleft=not index)
    return figure


def transfer(across: str) -> Callable[[Entries], Figure | None]:
    def draw(entries: Entries) -> Figure | None:
        found = grouped(tables.transfer(entries, across), lambda row: (row["optimized on"], row["played on"]))
        cells = {key: fmean(row["success"] for row in found[key]) for key in sorted(found)}
        return heatmap(cells, "played on", "optimized on") if cells else None

    return draw


def modules(entries: Entries) -> Figure | None:
    if not (found := grouped(tables.modules(entries), lambda row: row["task"])):
        return None
    figure, axes = panels(list(found), "", "edits")
    for task, rows in found.items():
        names = [row["module"] for row in rows]
        blamed = axes[task].bar(names, [row["blamed"] for row in rows], 0.6, color="#bbbbbb")
        axes[task].bar(names, [row["accepted"] for row in rows], 0.6, color=COLOURS[0])
        axes[task].bar_label(blamed, [f"{row['acceptance']:.0%}" for row in rows], fontsize=7)
        axes[task].margins(y=0.15)
        axes[task].grid(False)
        whole_ticks(axes[task].yaxis)
    square = {"marker": "s", "linestyle": "none"}
    legend(figure, {"blamed": {"color": "#bbbbbb"} | square, "accepted": {"color": COLOURS[0]} | square})
    return figure


def _tasks(keys: Any) -> list[str]:
    return list(dict.fromkeys(key[1] for key in keys))


FIGURES: dict[str, tuple[str, Callable[[Entries], Figure | None]]] = {
    "gains": (f"Gains over the start: the {ENDS} largest and {ENDS} smallest. Blue ones are clearly above 0.", gains),
    "success": ("Success on fresh examples.", success),
    "curves": (
        "The search's own estimate of its best score, which luck raises. A filled marker is an edit that was kept. "
        "The hollow one is what the returned program scored on unseen examples.",
        curves,
    ),
    "learning": ("The reward of the policy's training batches, and their running mean.", learning),
    "workflows": ("The workflows that each program chose for the test questions.", workflows),
    "threshold_curve": (
        "Success against the acceptance threshold. A sweep's is on validation.",
        threshold_curve,
    ),
    "threshold_heatmap": ("Success for each acceptance threshold.", threshold_heatmap),
    "pareto": ("Success against tokens, reused ones included. The line is the Pareto front.", pareto),
    "peak_tokens": ("Accuracy against the longest context of an episode, with the Pareto front.", peak_tokens),
    "per_success": ("Steps and tokens of the episodes that were won.", per_success),
    "transfer_tasks": ("The prompts of one task, played on the others.", transfer("task")),
    "transfer_models": ("The prompts of one model, played by the others.", transfer("model")),
    "modules": ("Which module the analyzer blamed, and the share of those edits that was accepted.", modules),
    "gain_episodes": (
        "Gain against the episodes that the search played. Small marks are runs.",
        gain_against("episodes"),
    ),
    "gain_tokens": ("Gain against the tokens that the search needs when run alone.", gain_against("tokens")),
}


def draw_all(entries: Entries, out: Path) -> tuple[dict[str, str], list[str]]:
    """The caption of each figure that was drawn, and the names of the others."""
    drawn = {}
    with matplotlib.rc_context(STYLE):
        for name, (caption, draw) in FIGURES.items():
            figure = draw(entries)
            box = figure and figure.get_tightbbox().padded(0.05)  # measured once for both files
            for path in (out / f"{name}.pdf", out / f"{name}.png"):
                figure.savefig(path, bbox_inches=box) if figure else path.unlink(missing_ok=True)
            drawn |= {name: caption} if figure else {}
    return drawn, [name for name in FIGURES if name not in drawn]
