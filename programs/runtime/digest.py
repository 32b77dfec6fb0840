"""Short names for values, which key the journal. Values that differ get different names, in every process."""

import dataclasses
import hashlib
import inspect
import io
import json
import pickle
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

import dspy
from pydantic import BaseModel

SCALARS = (type(None), str, bytes, Number, Enum, PurePath, date, time, timedelta, UUID, type)


def digest(*parts: Any) -> str:
    try:
        text = json.dumps(parts, sort_keys=True, default=_content)
    except TypeError:  # keys that JSON cannot hold or sort
        text = json.dumps(_paired(parts), default=_content)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _content(value: Any) -> Any:
    """Its `repr` if that shows all of it. Those of arrays, frames and images are cut, and some hold an address."""
    if _is_shown_whole(value):
        return repr(value)
    kind = type(value).__qualname__
    if isinstance(value, Set):
        return kind, sorted(map(digest, value))
    if inspect.isfunction(value):  # such as a tool in a demonstration
        captured = inspect.getclosurevars(value).nonlocals.values()
        return value.__qualname__, value.__code__.co_firstlineno, [repr(v) for v in captured if _is_shown_whole(v)]
    if (fields := _fields(value)) is not None:
        return kind, digest(fields)
    try:
        pickler = pickle.Pickler(written := io.BytesIO(), protocol=5)  # only ever written, to be hashed
        pickler.fast = True  # so that it does not matter which equal parts are one object
        pickler.dump(value)
    except Exception:  # such as a connection, which only its address tells from another
        return kind, repr(value), id(value)
    return kind, hashlib.sha256(written.getbuffer()).hexdigest()


def _fields(value: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))  # some iterate over their text instead
    return dict(value) if isinstance(value, dspy.Example | Mapping) else None


def _is_shown_whole(value: Any) -> bool:
    if isinstance(value, SCALARS):
        return True
    if isinstance(value, list | tuple):
        return all(map(_is_shown_whole, value))
    if isinstance(value, dict):
        return all(map(_is_shown_whole, value.items()))
    if (fields := _fields(value)) is None or not all(map(_is_shown_whole, fields.values())):
        return False
    shown = repr(value)
    return not isinstance(value, dspy.Example) and all(f"{name}={each!r}" in shown for name, each in fields.items())


def _paired(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted((digest(key), digest(each)) for key, each in value.items())
    return [_paired(each) for each in value] if isinstance(value, list | tuple) else value
