"""Environments by name."""

import ast
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from .adopted import Adopted
from .base import TextEnv
from .errors import BadInput
from .extras import imported

if TYPE_CHECKING:
    import dspy

GROUP = "rapoa.envs"  # of entry points
# For each shipped game: its factory within `games`, which is imported on first use, and its tasks, if they are fixed.
GAMES = {
    "babyai": ("babyai:BabyAI", "goto pickup open putnext pick_up_seq_go_to"),
    "crafter": ("crafter:Crafter", "default"),
    "textworld": ("textworld:TextWorld", "coin_collector treasure_hunter the_cooking_game"),
    "minihack": (
        "hosted:MiniHack",
        "MazeWalk-9x9 MazeWalk-15x15 Corridor-R3 CorridorBattle-Dark Quest-Easy Quest-Medium Boxoban-Medium "
        "Boxoban-Hard",
    ),
    "nethack": ("hosted:NetHack", "score"),
    "vault": ("vault:Vault", "default"),
    "gates": ("gates:Gates", "default"),
    "greenhouse": ("greenhouse:Greenhouse", "default"),
    "gym": ("gym:gym", ""),
    "textarena": ("hosted:TextArena", ""),
    "gem": ("hosted:GEM", ""),
}
ENVS = tuple(f"{game}/{task}" for game, (_, tasks) in GAMES.items() for task in tasks.split())


def make(name: str, **options: Any) -> TextEnv:
    """Build an environment: a shipped one, `my_module:factory`, or one from an entry point.

    Options may also be part of its name: `babyai/goto?distractors=0`.
    """
    path, _, query = name.partition("?")
    path = path.strip()
    options = {key: _typed(value) for key, value in parse_qsl(query, keep_blank_values=True)} | options
    factory: Any
    factory, *task = (shipped := _shipped(path)) or _foreign(path)
    try:
        inspect.signature(factory).bind(*task, **options)
    except TypeError as error:
        known = list(inspect.signature(factory).parameters)[len(task) :]
        fault = next((f"has no option {key!r}" for key in options if key not in known), f"cannot be made ({error})")
        raise BadInput(f"{path} {fault}. It has: {', '.join(known) or 'no options'}.") from None
    try:
        env = factory(*task, **options)
        return env if isinstance(env, TextEnv) else Adopted(env, _words_for(env))
    except Exception as error:
        if isinstance(error, ValueError) and (shipped or ":" not in path):
            raise
        raise BadInput(f"{path} cannot be made: {type(error).__name__}: {error}") from error


def episodes(name: str, seeds: Iterable[int], **options: Any) -> list[dspy.Example]:
    """One DSPy example for each seed, with the inputs `env` and `seed`."""
    import dspy

    make(name, **options).close()
    if options:
        name += ("&" if "?" in name else "?") + urlencode(options)
    return [dspy.Example(env=name, seed=int(seed)).with_inputs("env", "seed") for seed in seeds]


@functools.cache
def constants(name: str) -> TextEnv:
    """A shared instance to read actions and texts from. It must not be played."""
    return make(name)


def _shipped(path: str) -> tuple[Callable[..., Any], str] | None:
    family, _, task = path.partition("/")
    factory, tasks = GAMES.get(family.lower(), ("", ""))
    if tasks:
        task = next((known for known in tasks.split() if known.lower() == task.lower()), "")
    return (_within_games(factory), task) if factory and task else None


def _words_for(env: Any) -> Any:
    return _within_games("toy_text:words_for")(getattr(env, "unwrapped", env))


def _within_games(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(f".games.{module}", __package__), name)


def _foreign(path: str) -> tuple[Callable[..., Any], *tuple[str, ...]]:
    """An entry point `family` also serves `family/task`, and is then given the task."""
    if ":" in path:
        return (imported(path),)
    family, _, task = path.partition("/")
    if whole := _entry_points().get(path.lower()):
        return (whole.load(),)
    if found := _entry_points().get(family.lower()):
        return found.load(), task
    names = [*ENVS, *(f"{name}/..." for name in (*GAMES, *_entry_points()) if not GAMES.get(name, ("", ""))[1])]
    raise BadInput(f"Unknown environment {path!r}. Give my_module:factory, or one of: {', '.join(names)}.")


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=GROUP)}


def _typed(value: str) -> Any:
    for kind in (ast.literal_eval,) if value.startswith("[") else (int, float):
        with suppress(ValueError, SyntaxError):
            return kind(value)
    return {"true": True, "false": False}.get(value.lower(), value)
