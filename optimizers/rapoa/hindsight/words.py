"""What a text can be asked: whether it has a phrase, and how large one of its numbers is."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WORD = re.compile(r"-?\d+(?:\.\d+)?(?!\w)|[\u3040-\u9fff]|[^\s\u3040-\u9fff!-&(-,./:-@\[-^`{-~]+(?::(?=\s))?")
NUMBER = re.compile(r"-?\d{1,15}(?:\.\d+)?")
CLAUSE = re.compile(r"[,;!?\n]|\.(?!\d)")
# Alone, these tell texts apart only by accident of wording, and a model cannot follow a rule that names one. Nor can it
# follow one whose phrase breaks off after an article.
FILLER = re.compile(r"(?:\b(?:an?|the|of|for|to|with|and|that|this|it|is|are|was|has|have|i|my|our|your?)\b ?)+")
ARTICLES = (" a", " an", " the")
LONGEST_TEXT = 2000  # characters that are read
CUTS = 12  # thresholds that are tried for one number


class Clue(NamedTuple):
    phrase: str  # for a number, the words beside it, with # in its place
    least: float | None = None  # for a number, the threshold that it reaches


@functools.lru_cache(8192)
def read(text: str, longest: int) -> tuple[tuple[str, ...], dict[str, float]]:
    """The runs of up to `longest` words within a clause, and the numbers by their surroundings."""
    phrases, numbers = [], {}
    for words in (WORD.findall(clause) for clause in CLAUSE.split(text[:LONGEST_TEXT].lower())):
        for at, word in enumerate(words):
            phrases += [" ".join(words[at:end]) for end in range(at + 1, min(at + longest, len(words)) + 1)]
            if NUMBER.fullmatch(word):
                for around in ([*words[max(0, at - 2) : at], "#"], ["#", *words[at + 1 : at + 2]]):
                    if len(around) > 1 or len(words) == 1:
                        numbers.setdefault(" ".join(around), float(word))
    return tuple(dict.fromkeys(phrases)), numbers


class Clues:
    """Those that tell some texts apart. Of several that hold for the same texts, the plainest stands for all."""

    def __init__(self, texts: Sequence[str], longest: int, most: int) -> None:
        self._longest, texts = longest, list(dict.fromkeys(texts))
        counts = Counter(phrase for text in texts for phrase in read(text, longest)[0])
        values = defaultdict(set)
        for text in texts:
            for around, value in read(text, longest)[1].items():
                values[around].add(value)
        cuts = {around: sorted(found)[1:] for around, found in values.items() if len(found) > 3}
        clues = [Clue(around, least) for around, found in cuts.items() for least in found[:: len(found) // CUTS + 1]]
        phrases = sorted(counts, key=lambda each: (-counts[each], each.count(" "), -len(each)))
        phrases = [each for each in phrases if not (FILLER.fullmatch(each) or each.endswith(ARTICLES))]
        self._use([*map(Clue, phrases[: 3 * most]), *clues[: most // 2]])
        columns, kept = self.table(texts).T, {}
        for clue, column in zip(self.clues, columns, strict=True):
            if not column.all():
                kept.setdefault(column.tobytes(), clue)
        self._use(sorted(kept.values(), key=lambda clue: clue.least is None)[:most])

    def _use(self, clues: list[Clue]) -> None:
        self.clues = clues
        self._places = {clue.phrase: at for at, clue in enumerate(clues) if clue.least is None}
        self._cuts = [(at, clue.phrase, clue.least) for at, clue in enumerate(clues) if clue.least is not None]

    def table(self, texts: Sequence[str]) -> np.ndarray:
        """Whether each clue holds, with a row for each text."""
        table = np.zeros((len(texts), len(self.clues)), bool)
        for row, text in zip(table, texts, strict=True):
            phrases, numbers = read(text, self._longest)
            row[[self._places[each] for each in phrases if each in self._places]] = True
            row[[at for at, around, least in self._cuts if numbers.get(around, -np.inf) >= least]] = True
        return table

    def denials(self, texts: Sequence[str]) -> np.ndarray:
        """Whether each clue is false. A number that is missing is not below its threshold."""
        table = ~self.table(texts)
        for row, text in zip(table, texts, strict=True):
            row[[at for at, around, _ in self._cuts if around not in read(text, self._longest)[1]]] = False
        return table
