"""Candidates as small edits to shared prompts, so that any compatible set of them can be played together."""

import difflib
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from ...programs.runtime.instructions import Prompts

START = 0  # the "edit" that wrote the starting prompts
BOUNDARY = re.compile(r"(?=\n)|(?<=[.!?])(?= )")


@dataclass(eq=False)
class Piece:
    """A sentence or a line, with the white space before it."""

    text: str
    author: int
    removers: set[int] = field(default_factory=set)


def pieces(text: str) -> list[str]:
    return [piece for piece in BOUNDARY.split(f"\n{text}") if piece]


class Edits:
    """Every piece that any edit wrote, in reading order. A set of edits selects the pieces that are shown."""

    def __init__(self, start: Prompts) -> None:
        self._pieces = {name: [Piece(text, START) for text in pieces(prompt)] for name, prompt in start.items()}
        self.requires: dict[int, set[int]] = {}  # the edits whose text an edit changes
        self.conflicts: dict[int, set[int]] = {}  # the edits that change the same text

    def render(self, chosen: Set[int]) -> Prompts:
        return {
            name: "".join(piece.text for piece in self._shown(name, chosen)).removeprefix("\n") for name in self._pieces
        }

    def add(self, edit: int, base: Set[int], prompts: Prompts) -> str:
        """Record the edit that turns `render(base)` into `prompts`. Returns a text that only its repeats share."""
        requires, conflicts, changes = set(), set(), []
        for name, everything in self._pieces.items():
            old, new = self._shown(name, base), pieces(prompts[name])
            matcher = difflib.SequenceMatcher(None, [piece.text for piece in old], new, autojunk=False)
            for kind, i, j, k, m in matcher.get_opcodes():
                if kind == "equal":
                    continue
                for piece in old[i:j]:
                    requires.add(piece.author)
                    conflicts |= piece.removers
                    piece.removers.add(edit)
                if 0 < i == j < len(old) and old[i - 1].author == old[i].author:
                    requires.add(old[i].author)
                beside = everything.index(old[j - 1]) + 1 if j else 0  # the text that it replaces or continues
                place = len(everything) if i == j == len(old) else beside
                everything[place:place] = [Piece(text, edit) for text in new[k:m]]
                changes.append((name, _words(piece.text for piece in old[i:j]), _words(new[k:m])))
        self.requires[edit], self.conflicts[edit] = requires - {START}, conflicts
        for other in conflicts:
            self.conflicts[other].add(edit)
        return repr(changes)

    def keep(self, live: Set[int]) -> None:
        """Forget the text of all other edits, so that rendering costs the same however long the run."""
        for name, everything in self._pieces.items():
            self._pieces[name] = [piece for piece in everything if piece.author == START or piece.author in live]
            for piece in self._pieces[name]:
                piece.removers &= live

    def _shown(self, name: str, chosen: Set[int]) -> list[Piece]:
        return [
            p for p in self._pieces[name] if (p.author == START or p.author in chosen) and p.removers.isdisjoint(chosen)
        ]


def _words(texts: Iterable[str]) -> list[str]:
    return "".join(texts).lower().rstrip(".").split()
