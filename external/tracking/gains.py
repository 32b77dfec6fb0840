"""Results on one axis: each one's gain over the start, with its interval. MLflow and the report show this chart."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from ...optimizers.core.result import Result

SHOWN, UNSURE = "#0072b2", "#777777"


def gains_chart(rows: Sequence[tuple[str, Result]]) -> Figure:
    figure = Figure((4.2, 0.35 + 0.3 * len(rows)))
    axes = figure.add_subplot()
    for place, (_, result) in enumerate(rows):
        mean, low, high = result.gain
        colour = SHOWN if low is not None and low > 0 else UNSURE
        axes.plot([mean if end is None else end for end in (low, high)], [place, place], color=colour, linewidth=1.5)
        axes.plot(mean, place, "o", color=colour, markersize=5)
    labels = [textwrap.fill(name, 44, max_lines=2, placeholder="...") for name, _ in rows]
    axes.set_yticks(range(len(rows)), labels, parse_math=False, fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel("gain over the start on unseen examples, with its 95% interval", fontsize=8)
    axes.axvline(0, color="black", linewidth=0.7, zorder=0)
    axes.grid(axis="x", alpha=0.25, linewidth=0.5)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
