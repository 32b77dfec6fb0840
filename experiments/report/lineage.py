"""A search's edits as a tree: each stands under the latest accepted edit that it built on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .results import grouped

Edit = dict[str, Any]  # a candidate of lineage.json


class Node(NamedTuple):
    depth: int
    edit: Edit | None  # None for the start
    leaves: list[Edit]  # those tried on it that were not kept, and that nothing built on


def tree(edits: Sequence[Edit]) -> list[Node]:
    """In reading order."""
    edits = [edit | {"builds_on": _builds_on(edit, edits)} for edit in edits]
    numbers = {edit["number"] for edit in edits}
    children = grouped(edits, lambda e: next((n for n in e["builds_on"][::-1] if n in numbers and n < e["number"]), 0))
    nodes: list[Node] = []
    ahead: list[tuple[int, Edit | None]] = [(0, None)] if edits else []
    while ahead:
        depth, edit = ahead.pop()
        own = sorted(children.get(edit["number"] if edit else 0, ()), key=lambda each: each["number"])
        parts = grouped(own, lambda each: each["verdict"] == "accepted" or each["number"] in children)
        nodes.append(Node(depth, edit, parts.get(False, [])))
        ahead += [(depth + 1, each) for each in reversed(parts.get(True, ()))]
    return nodes


def _builds_on(edit: Edit, edits: Sequence[Edit]) -> list[int]:
    """Release 0.3 did not record it. There it is taken to be the kept edits of earlier cycles."""
    if "builds_on" in edit:
        return edit["builds_on"]
    return [each["number"] for each in edits if each["verdict"] == "accepted" and each["judged"] < edit["cycle"]]
