"""The table of scores and the line of usage that every command prints."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from ...metrics import Estimate
from ...optimizers import Evaluation
from ...programs import Usage
from .terminal import table

ROWS = {"random": "random play", "solver": "solver bot"}
COLUMNS = {  # the heading and the format of each figure
    "episodes_played": ("episodes", ","),
    "success_rate": ("success", ".0%"),
    "accuracy": ("accuracy", ".1%"),
    "failure_rate": ("failed", ".0%"),
    "mean_return": ("mean return", ".3f"),
    "gain": ("gain", "+.3f"),
    "tokens": ("tokens", ",.0f"),
    "progress": ("progress", ".1%"),
    "steps": ("steps", ".1f"),
    "peak_tokens": ("peak tokens", ",.0f"),
    "dependency": ("dependency", ",.0f"),
    "workflows": ("workflows", ""),
}


def score_table(title: str, rows: Mapping[str, Mapping[str, Any] | None]) -> Table:
    """Has a column for each figure that some row has. A figure may be an `Estimate`."""
    found = {ROWS.get(name, name): row for name, row in rows.items() if row}
    shown = {figure: column for figure, column in COLUMNS.items() if any(figure in row for row in found.values())}
    ranged = {figure for row in found.values() for figure, value in row.items() if isinstance(value, Estimate)}
    return table(
        [title, *(heading + " (95% interval)" * (figure in ranged) for figure, (heading, _) in shown.items())],
        [
            [name, *(written(row.get(figure), form) for figure, (_, form) in shown.items())]
            for name, row in found.items()
        ],
    )


def written(value: Any, form: str) -> str:
    if not isinstance(value, Estimate):
        return "" if value is None else format(value, form)
    return f"{value.mean:{form}}" + ("" if value.low == value.high else f" ({value.low:{form}} to {value.high:{form}})")


def calls(usage: Usage) -> str:
    return (
        f"{usage.calls:,} model calls and {usage.reused:,} reused; "
        f"{usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} completion tokens."
    )


def cost(usage: Usage, *evaluations: Evaluation) -> str:
    text = calls(usage)
    for role, part in sorted(usage.roles.items()):
        if part.empty or part.cut:
            text += f"\nOf the {role}'s {part.calls:,} replies, {part.empty:,} were empty and {part.cut:,} cut off."
    if usage.cut > usage.calls / 20:
        text += "\nLonger replies are allowed by, for example, --set 'sampling={max_tokens: 4096}'."
    steps = [step for each in evaluations for r in each.rollouts if r.trajectory for step in r.trajectory.steps]
    if failed := sum(step.parse_failed for step in steps):
        text += f"\nOn the fresh seeds, {failed / len(steps):.1%} of the steps had a reply that could not be used."
    return text
