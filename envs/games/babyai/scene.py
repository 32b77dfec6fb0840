"""Minigrid's egocentric view, in words."""

import numpy as np
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT, OBJECT_TO_IDX, STATE_TO_IDX

X, Y = 3, 6  # the agent's own cell; it faces smaller y
WALL = OBJECT_TO_IDX["wall"]
NOTHING = (OBJECT_TO_IDX["unseen"], OBJECT_TO_IDX["empty"])
DOOR_STATES = {index: state for state, index in STATE_TO_IDX.items()}


def describe(image: np.ndarray, carrying: str) -> str:
    view = image.tolist()
    lines = [f"You carry {carrying}"] if carrying else []
    for dx, dy in ((0, -1), (-1, 0), (1, 0)):
        for n in range(1, Y + 1 if dy else X + 1):
            kind = view[X + n * dx][Y + n * dy][0]
            if kind == WALL:
                lines.append(f"a wall {_position(X + n * dx, Y + n * dy)}")
            if kind not in NOTHING:
                break
    for x, column in enumerate(view):
        for y, (kind, colour, state) in enumerate(column):
            if kind != WALL and kind not in NOTHING and (x, y) != (X, Y):
                prefix = f"{DOOR_STATES[state]} " if IDX_TO_OBJECT[kind] == "door" else ""
                lines.append(f"a {prefix}{IDX_TO_COLOR[colour]} {IDX_TO_OBJECT[kind]} {_position(x, y)}")
    return "\n".join(lines)


def _position(x: int, y: int) -> str:
    parts = ((abs(x - X), "left" if x < X else "right"), (Y - y, "forward"))
    return " and ".join(f"{n} step{'s' * (n > 1)} {way}" for n, way in parts if n)
