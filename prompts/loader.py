"""Reads the prompts that ship with the package."""

import functools
from pathlib import Path

from ..envs.errors import BadInput

FOLDER = Path(__file__).parent
STYLES = ("plain", "guided")


@functools.cache
def load(name: str) -> str:
    """The text of a prompt such as `babyai/plain/actor`."""
    return (FOLDER / f"{name}.txt").read_text(encoding="utf-8-sig").strip()


def starting_prompt(game: str, style: str, module: str) -> str:
    if style not in STYLES:
        raise BadInput(f"Unknown prompts {style!r}. Choose one of: {', '.join(STYLES)}.")
    return load(f"{game}/{style}/{module}")


def game_text(game: str, part: str) -> str:
    """A shipped game's `about`, `actions`, `advice` or `world`; empty if it has none."""
    return load(f"{game}/{part}") if game.isalnum() and (FOLDER / game / f"{part}.txt").exists() else ""
