"""Environments by name."""

import inspect
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import dspy

from .babyai import BabyAI
from .base import TextEnv

ENVS = {f"babyai/{task}": (BabyAI, task) for task in BabyAI.tasks}


def make(name: str, **options: Any) -> TextEnv:
    """Build an environment. Options may also be part of its name: `babyai/goto?distractors=0`."""
    path, _, query = name.partition("?")
    path = path.strip().lower()
    if path not in ENVS:
        raise ValueError(f"Unknown environment {path!r}. Choose one of: {', '.join(ENVS)}.")
    factory, task = ENVS[path]
    named = {key: int(value) if value.isdecimal() else value for key, value in parse_qsl(query, keep_blank_values=True)}
    options = named | options
    known = list(inspect.signature(factory).parameters)[1:]
    if unknown := sorted(options.keys() - known):
        raise ValueError(f"{path} has no option {unknown[0]!r}. It has: {', '.join(known)}.")
    return factory(task, **options)


def episodes(name: str, seeds: Iterable[int], **options: Any) -> list[dspy.Example]:
    """One DSPy example for each seed, with the inputs `env` and `seed`."""
    make(name, **options)
    if options:
        name += ("&" if "?" in name else "?") + urlencode(options)
    return [dspy.Example(env=name, seed=int(seed)).with_inputs("env", "seed") for seed in seeds]
