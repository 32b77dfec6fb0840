"""What is not part of the core install: the packages of extras, and files that are fetched or generated."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from .errors import BadInput


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rapoa" / name


def require(module: str, extra: str) -> Any:
    """Import a module, or say how to get it."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise BadInput(
            f"This needs the {extra} extra. In rapoa's folder, run `uv sync --extra {extra}` or "
            f'`pip install ".[{extra}]"`.'
        )
    return importlib.import_module(module)
