"""NetHack's keys, by the names that an agent uses."""

import string
from collections.abc import Sequence
from typing import Any

SIDES = {"N": "north", "E": "east", "S": "south", "W": "west"}
# These end or leave the game, change its settings, or only show help.
LEFT_OUT = {
    "save",
    "shell",
    "quit",
    "options",
    "autopickup",
    "version",
    "versionshort",
    "history",
    "redraw",
    "extlist",
    "extcmd",
}


def vocabulary(actions: Sequence[Any]) -> dict[str, int]:
    """Where a task has item commands, the letters and digits that answer their questions are actions too."""
    names: dict[str, int] = {}
    for action in actions:
        kind, name = type(action).__name__, action.name.lower()
        if kind.startswith("Compass"):
            name = "far " * kind.endswith("Longer") + "".join(SIDES[letter] for letter in action.name)
        if name not in LEFT_OUT and not name.startswith("num_"):
            names[name] = int(action)
    if "eat" in names:
        keys = set(map(int, actions))
        names |= {letter: ord(letter) for letter in string.ascii_letters + string.digits if ord(letter) in keys}
    return names
