"""The few kinds of chart that the figures are made of, in one style."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from ...envs import ENVS

STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "savefig.bbox": "tight",
    "savefig.dpi": 160,
    "text.parse_math": False,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
MARKERS = "osD^vPX"
GREY = {"color": "#c4c4c4", "marker": ".", "linestyle": "-", "zorder": 1}
PANEL = 2.3, 1.9  # inches
Cells = Mapping[tuple[str, str], float]


def short(name: str) -> str:
    return (
        textwrap.shorten(name.removeprefix("babyai/"), 60, placeholder="...")
        if " " in name
        else name.removeprefix("babyai/")[:60]
    )


def in_order(tasks: Iterable[str]) -> list[str]:
    """The shipped ones as the paper lists them, and then the others by name."""
    places = {name: place for place, name in enumerate(ENVS)}
    return sorted(set(tasks), key=lambda task: (places.get(task, len(places)), task))


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The first few can be told apart. The others are all grey."""
    styles = (
        {"color": colour, "marker": mark, "linestyle": "-"} for colour, mark in zip(COLOURS, MARKERS, strict=True)
    )
    return {name: next(styles, GREY) for name in dict.fromkeys(names)}


def panels(titles: Sequence[str], x: str, y: str, columns: int = 3) -> tuple[Figure, dict[str, Any]]:
    titles, columns = in_order(titles), min(columns, len(titles))
    rows, scale = math.ceil(len(titles) / columns), 1.5 if len(titles) == 1 else 1
    figure = Figure((PANEL[0] * columns * scale, PANEL[1] * rows * scale))
    figure.subplots_adjust(hspace=0.55, wspace=0.35)
    axes = {}
    for index, title in enumerate(titles):
        axes[title] = figure.add_subplot(rows, columns, index + 1, title=textwrap.fill(short(title), 32))
        axes[title].set(xlabel=x if index + columns >= len(titles) else "", ylabel="" if index % columns else y)
        axes[title].grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]]) -> None:
    """Below the panels, and no wider than they are."""
    others = [style for style in styles.values() if style["color"] == GREY["color"]]
    shown = {short(name): style for name, style in styles.items() if style not in others}
    shown |= {f"{len(others)} more": others[0]} if others else {}
    handles, (width, height) = (
        [Line2D([], [], markersize=4, linewidth=1, **s) for s in shown.values()],
        figure.get_size_inches(),
    )
    columns = max(1, int(width / (0.6 + 0.065 * max(map(len, shown)))))
    figure.legend(handles, list(shown), loc="upper center", bbox_to_anchor=(0.5, 0.11 - 0.42 / height), ncols=columns)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))


def percent(axis: Any) -> None:
    axis.set_major_formatter(PercentFormatter(1, decimals=0))


def thousands(axis: Any) -> None:
    axis.set_major_formatter(EngFormatter(sep=""))


def heatmap(cells: Cells, x: str = "", y: str = "", label: str = "success", axes: Any = None) -> Figure:
    """Shares are written as percentages on a scale from 0 to 1; any other `label` gets its own scale."""
    rows, columns = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))
    rows, columns = (in_order(names) if {*names} & {*ENVS} else names for names in (rows, columns))
    axes = axes or Figure((0.75 * len(columns) + 0.6, 0.3 * len(rows) + 0.4)).add_subplot()
    values = np.array([[cells.get((row, column), np.nan) for column in columns] for row in rows], dtype=float)
    share = label in ("success", "share of questions")
    image = axes.imshow(values, cmap="viridis", aspect="auto", vmin=0, vmax=1 if share else None, interpolation="none")
    for (row, column), value in np.ndenumerate(values):
        text = "\u2013" if np.isnan(value) else f"{value:.0%}" if share else f"{value:,.{value < 100:d}f}"
        dark = not np.isnan(value) and image.norm(value) < 0.6
        axes.text(column, row, text, ha="center", va="center", color="white" if dark else "black", fontsize=7)
    axes.set_xticks(range(len(columns)), list(map(short, columns)), rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), list(map(short, rows)))
    axes.set(xlabel=x, ylabel=y, title=label)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes.figure
