"""NetHack's screen as text: the message, the surroundings in words, the map and the inventory."""

from typing import Any

import numpy as np

from ..bearings import bearing

KEYS = ("chars", "blstats", "message", "tty_chars", "tty_cursor", "screen_descriptions", "inv_strs", "inv_letters")
AROUND = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}
AROUND |= {"northeast": (1, -1), "southeast": (1, 1), "southwest": (-1, 1), "northwest": (-1, -1)}
SCENERY = np.zeros(256, bool)
SCENERY[list(b"\0 .#")] = True
WALLS = ("wall", "iron bars")  # their symbols also stand for open doors
LISTED = 12  # things in view, nearest first


def message(seen: Any) -> str:
    return _text(seen["message"])


def describe(seen: Any, said: str) -> str:
    x, y = seen["blstats"][:2].tolist()
    names = seen["screen_descriptions"]

    def name(column: int, row: int) -> str:
        inside = 0 <= row < names.shape[0] and 0 <= column < names.shape[1]
        return (inside and _text(names[row, column])) or "rock or unseen"

    beside: dict[str, list[str]] = {}
    for side, (east, south) in AROUND.items():
        beside.setdefault(name(x + east, y + south), []).append(side)
    rows, columns = np.nonzero(~SCENERY[seen["chars"]])
    found = names[rows, columns].view("S80")[:, 0].tolist()
    things = sorted(
        (max(abs(column - x), abs(row - y)), column - x, row - y, what)
        for row, column, text in zip(rows.tolist(), columns.tolist(), found, strict=True)
        if (what := text.partition(b"\0")[0].decode("latin-1")) and what not in WALLS and (column, row) != (x, y)
    )
    lines = [f"Message: {said}"] if said else []
    lines.append("Next to you: " + "; ".join(f"{what} ({', '.join(sides)})" for what, sides in beside.items()))
    lines.append("In view: " + ("; ".join(f"{what} {bearing(e, s)}" for _, e, s, what in things[:LISTED]) or "nothing"))
    # From the second line, which is the map and the status, or a menu that covers them.
    *screen, first, second = (
        row.decode("latin-1").rstrip() for row in seen["tty_chars"][1:].view("S80")[:, 0].tolist()
    )
    margin = min((len(line) - len(line.lstrip()) for line in screen if line), default=0)
    lines += ["Map (you are @):", "\n".join(line[margin:] for line in screen).strip("\n")]
    lines += [" ".join(line.split()) for line in (first, second)]
    items = (
        f"{chr(letter)}: {_text(text)}"
        for letter, text in zip(seen["inv_letters"].tolist(), seen["inv_strs"], strict=True)
        if letter
    )
    lines.append("Inventory: " + ("; ".join(items) or "nothing"))
    return "\n".join(lines)


def _text(codes: Any) -> str:
    return codes.tobytes().partition(b"\0")[0].decode("latin-1").strip()
