"""`rapoa acon run | optimize | teach | export | distill | setup`."""

import importlib
from typing import Any

from ...display.terminal import Output

PLAYING = ("run", "optimize", "teach")  # each other action has a module of its name


def run(flags: dict[str, Any]) -> Output:
    action = flags.pop("action")
    module = importlib.import_module(".playing" if action in PLAYING else f".{action}", __package__)
    return getattr(module, action)(flags)
