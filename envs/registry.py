"""Environments by name."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import dspy

from .adopted import Adopted
from .base import TextEnv
from .errors import BadInput
from .games.babyai import BabyAI
from .games.crafter import Crafter
from .games.nethack import MiniHack, NetHack
from .games.textworld import TextWorld
from .games.vault import Vault

GROUP = "rapoa.envs"  # of entry points
ENVS = {
    f"{game.game}/{task}": (game, task)
    for game in (BabyAI, Crafter, TextWorld, MiniHack, NetHack, Vault)
    for task in game.tasks
}
_FOLDED: dict[str, Any] = {name.lower(): entry for name, entry in ENVS.items()}


def make(name: str, **options: Any) -> TextEnv:
    """Build an environment: a shipped one, `my_module:factory`, or one from an entry point.

    Options may also be part of its name: `babyai/goto?distractors=0`.
    """
    path, _, query = name.partition("?")
    path = path.strip()
    options = {key: _typed(value) for key, value in parse_qsl(query, keep_blank_values=True)} | options
    factory: Any
    factory, *task = _FOLDED.get(path.lower()) or _foreign(path)
    try:
        inspect.signature(factory).bind(*task, **options)
    except TypeError as error:
        known = list(inspect.signature(factory).parameters)[len(task) :]
        fault = next((f"has no option {key!r}" for key in options if key not in known), f"cannot be made ({error})")
        raise BadInput(f"{path} {fault}. It has: {', '.join(known) or 'no options'}.") from None
    try:
        env = factory(*task, **options)
        return env if isinstance(env, TextEnv) else Adopted(env)
    except Exception as error:
        if isinstance(error, ValueError) and ":" not in path:
            raise
        raise BadInput(f"{path} cannot be made: {type(error).__name__}: {error}") from error


def episodes(name: str, seeds: Iterable[int], **options: Any) -> list[dspy.Example]:
    """One DSPy example for each seed, with the inputs `env` and `seed`."""
    make(name, **options).close()
    if options:
        name += ("&" if "?" in name else "?") + urlencode(options)
    return [dspy.Example(env=name, seed=int(seed)).with_inputs("env", "seed") for seed in seeds]


@functools.cache
def constants(name: str) -> TextEnv:
    """A shared instance to read actions and texts from. It must not be played."""
    return make(name)


def imported(path: str) -> Any:
    """What `my_module:name` names. The working directory is searched last, so that it shadows nothing."""
    module, _, name = path.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = functools.reduce(
            getattr, name.split("."), importlib.import_module(module.removesuffix(".py").replace("/", "."))
        )
    except Exception as error:
        raise BadInput(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise BadInput(f"{path} is neither a class nor a function.")
    return found


def _foreign(path: str) -> tuple[Callable[..., Any], *tuple[str, ...]]:
    """An entry point `family` also serves `family/task`, and is then given the task."""
    if ":" in path:
        return (imported(path),)
    family, _, task = path.partition("/")
    if whole := _entry_points().get(path.lower()):
        return (whole.load(),)
    if found := _entry_points().get(family.lower()):
        return found.load(), task
    names = [*ENVS, *(f"{name}/..." for name in _entry_points())]
    raise BadInput(f"Unknown environment {path!r}. Give my_module:factory, or one of: {', '.join(names)}.")


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=GROUP)}


def _typed(value: str) -> Any:
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(value.lower(), value)
