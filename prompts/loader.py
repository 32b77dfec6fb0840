"""Reads the prompts that ship with the package."""

import functools
from pathlib import Path

from ..envs.errors import BadInput

FOLDER = Path(__file__).parent
STYLES = ("plain", "guided")
MODULES = ("descriptor", "actor", "player", "chooser")  # the predictors that have a starting prompt in every game
DEFAULT_GAME = "babyai"


@functools.cache
def load(name: str) -> str:
    """The text of a prompt such as `babyai/plain/actor`."""
    return (FOLDER / f"{name}.txt").read_text(encoding="utf-8-sig").strip()


def starting_prompt(game: str, style: str, module: str) -> str:
    if style not in STYLES:
        raise BadInput(f"Unknown prompts {style!r}. Choose one of: {', '.join(STYLES)}.")
    return load(f"{game}/{style}/{module}")


def default_prompt(style: str, module: str) -> str:
    """What a predictor holds until its agent is fitted to an environment."""
    if module == "coder":  # written for one environment, and so never exchanged
        return "\n\n".join([load("appworld/coder"), *[load("appworld/advice")] * (style == "guided")])
    return starting_prompt(DEFAULT_GAME, style, module)


def style_of(module: str, text: str) -> str | None:
    """The style of a default prompt; None once it has been edited."""
    return next((style for style in STYLES if module in MODULES and text == default_prompt(style, module)), None)


@functools.cache
def game_text(game: str, part: str) -> str:
    """A shipped game's `about`, `actions`, `advice`, `world` or whole prompt (`plain/actor`); empty if it has none."""
    return load(f"{game}/{part}") if game.isalnum() and (FOLDER / game / f"{part}.txt").exists() else ""
