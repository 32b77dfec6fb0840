"""Packages that only an extra installs."""

import importlib
import importlib.util
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module, or say how to get it."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise ValueError(
            f"This needs the {extra} extra. In rapoa's folder, run `uv sync --extra {extra}` or "
            f'`pip install ".[{extra}]"`.'
        )
    return importlib.import_module(module)
