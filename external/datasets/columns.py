"""Matches a data set's columns to a signature's fields, and gives each cell its field's type."""

import enum
import functools
import json
import math
import types
import typing
import unicodedata
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...envs.errors import BadInput
from .numbers import Numbers
from .rows import CELL_CHARS, Rows

# What spreadsheets and pandas write where a value should be.
NO_VALUE = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!"}


def typed_rows(rows: Rows, fields: Mapping[str, Any], may_be_empty: Collection[str] = ()) -> list[dict[str, Any]]:
    """Each row with exactly these fields, given as name and type. Raises `BadInput` for a missing column or a bad cell.

    An empty cell is None where the type allows that, "" in a text field that `may_be_empty`, and otherwise refused.
    """
    columns = {field: column for field in fields if (column := rows.column(field)) is not None}
    if missing := [f"`{field}`" for field in fields if field not in columns]:
        raise BadInput(f"{rows.name} has no column {' or '.join(missing)}, only {', '.join(rows.columns)}.")
    readers = {field: _reader(fields[field], Numbers(rows, columns[field]), field in may_be_empty) for field in fields}
    typed: list[dict[str, Any]] = [{} for _ in rows]
    for place, row, values in zip(rows.places, rows, typed, strict=True):
        for field, column in columns.items():
            try:
                values[field] = readers[field](row.get(column))
            except ValueError as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                cell = f"{row[column]!r:.60}" if column in row else "missing"
                raise BadInput(f"{place} cannot be used: its {column} is {cell}: {cause}.") from None
    return typed


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip() or cell.strip() in NO_VALUE
    return cell is None or (isinstance(cell, float) and not math.isfinite(cell))


def text_of(cell: Any) -> str:
    if isinstance(cell, float):
        return format(Decimal(repr(cell)).normalize(), "f")
    text = json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list) else str(cell)
    if len(text) > CELL_CHARS:
        raise ValueError(f"a cell may have {CELL_CHARS:,} characters at most")
    # A text of several lines keeps its first line's indentation.
    return unicodedata.normalize("NFC", text.rstrip() if "\n" in text.strip() else text.strip())


def _reader(kind: Any, numbers: Numbers, may_be_empty: bool) -> Callable[[Any], Any]:
    members = typing.get_args(kind) if typing.get_origin(kind) is typing.Union else (kind,)
    kinds, adapter = [each for each in members if each is not types.NoneType], TypeAdapter(kind)
    choices = [value for each in kinds for value in _choices(each)]

    @functools.lru_cache(1024)
    def from_text(text: str) -> Any:
        if alike := [each for each in choices if str(each).casefold() == text.casefold()]:
            return adapter.validate_python(text if text in alike else alike[0])
        if {*kinds} <= {int, float, Decimal}:
            if (plain := numbers.plain(text)) is None:
                raise ValueError("it must be a number")
            return adapter.validate_python(Decimal(plain))
        if text[0] in "[{":
            with suppress(ValidationError):
                return adapter.validate_json(text)
        return adapter.validate_python(text)

    def read(cell: Any) -> Any:
        if is_empty(cell):
            if len(kinds) == len(members) and not (may_be_empty and kinds == [str]):
                raise ValueError("it needs a value")
            return "" if len(kinds) == len(members) else None
        if kinds == [str]:
            return text_of(cell)
        return from_text(text_of(cell)) if isinstance(cell, str) or choices else adapter.validate_python(cell)

    return read


def _choices(kind: Any) -> list[Any]:
    if isinstance(kind, enum.EnumType):
        return [each.value for each in typing.cast("Any", kind)]
    return list(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else []
