"""Places on a map with north at the top, in words."""


def bearing(east: int, south: int) -> str:
    """Such as `2 north and 1 east`."""
    parts = [(south, "south" if south > 0 else "north"), (east, "east" if east > 0 else "west")]
    return " and ".join(f"{abs(steps)} {side}" for steps, side in parts if steps)
