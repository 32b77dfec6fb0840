"""`rapoa acon run | optimize | export | distill | setup`."""

import importlib
from typing import Any

from ...display.terminal import Result

MODULES = {"run": "playing", "optimize": "playing", "export": "export", "distill": "distill", "setup": "setup"}


def run(flags: dict[str, Any]) -> Result:
    action = flags.pop("action")
    return getattr(importlib.import_module(f".{MODULES[action]}", __package__), action)(flags)
