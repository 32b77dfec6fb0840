"""The report as one HTML file that loads nothing and runs no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...envs import ENVS
from ...external.tracking.mlflow_read import Store
from ...programs import Step, Trajectory
from ..display.replay import write_gif
from .lineage import tree
from .results import Entry
from .tables import cells, outcomes

ANIMATED = 10  # replays with pictures, of different tasks first; the others are text
SHOWN_STEPS, SHOWN_CHARS = 64, 400


def write_page(
    entries: Sequence[Entry], figures: Mapping[str, str], tables: Mapping[str, Any], store: Store, path: Path
) -> None:
    sections = [_section(run, store) for runs in cells(entries, fresh=False).values() for run in runs]
    seen: dict[str, int] = {}
    played = sorted((each for each in sections if each["episode"]), key=lambda each: -each["episode"]["score"])
    for section in played:
        section["rank"] = seen[section["entry"].task] = seen.get(section["entry"].task, 0) + 1
    for section in sorted(played, key=lambda each: each["rank"])[:ANIMATED]:
        section["gif"] = _gif(section)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        outcomes=outcomes(entries),
        figures={name: (text, _encoded(path.with_name(f"{name}.png").read_bytes())) for name, text in figures.items()},
        tables=tables.values(),
        sections=sections,
        shown_steps=SHOWN_STEPS,
        shown_chars=SHOWN_CHARS,
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _section(entry: Entry, store: Store) -> dict[str, Any]:
    """Its replay is the middle one of its better half of episodes."""
    ranked = sorted(entry.episodes, key=lambda each: (each["score"], each["trace"]))
    episode = ranked[3 * len(ranked) // 4] if ranked else None
    replay = {"episode": episode, "steps": store.steps(episode["trace"]) if episode else {}, "gif": None}
    return {"entry": entry, "tree": tree(entry.search.candidates if entry.search else ())} | replay


def _gif(section: dict[str, Any]) -> str | None:
    """Only of the shipped games: the name of a user's own would have its module imported."""
    env, episode, steps = section["entry"].task, section["episode"], section["steps"]
    if env.partition("?")[0] not in ENVS or not steps or len(steps) != episode.get("steps"):
        return None
    played = tuple(Step(**step) for step in steps.values())
    trajectory = Trajectory(env=env, seed=episode["seed"], mission=episode["mission"], steps=played, ending="step_cap")
    try:
        write_gif(trajectory, file := io.BytesIO())
    except ValueError:  # the game's extra is not installed here
        return None
    return _encoded(file.getvalue())


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
