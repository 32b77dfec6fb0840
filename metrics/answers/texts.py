"""Texts and options. A data set that has published its normalization is scored by that."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence

from dspy.evaluate import normalize_text

from .numbers import WORDS, as_number
from .replies import LEAD, plain

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
MONTH = re.compile(r"(?i)\b(?:jan|febr)uary|\b(?:march|april|may|june|july|august|october)\b|(?:sept|nov|dec)ember")
LETTER = re.compile(
    r"(?is)(?:i (?:would )?(?:choose|pick|select) )?(?:option |choice )?[(\[]?([a-z])"
    r"(?:[)\].:,]+\s*|\s+[-(]\s*|\s+(?=because\b|is (?:the )?(?:correct|right|best|answer))|$)(.*)"
)


def same_text(text: str, gold: str) -> bool:
    """Case, punctuation and articles do not count, nor Latin accents that one side leaves out altogether."""
    mine, theirs = _words(text), _words(gold)
    return mine == theirs or _unaccented(mine) == theirs or mine == _unaccented(theirs)


def option_of(text: str, options: Sequence[str], text_first: bool = False) -> int | None:
    """The option that is named by its letter, its text, or both if they agree."""
    words = [_words(each) for each in options]
    text = text if _words(text) in words else LEAD.sub("", text.strip())
    by_text = next((at for at, each in enumerate(options) if plain(each).split() == plain(text).split()), None)
    if by_text is None and words.count(_words(text)) == 1:  # options may differ only in their punctuation
        by_text = words.index(_words(text))
    found = LETTER.fullmatch(text)
    at = ord(found[1].lower()) - ord("a") if found else len(options)
    if not found or at >= len(options) or (by_text is not None and (text_first or found[2])):
        return by_text
    if (rest := _words(found[2])) == words[at]:
        return at
    hedged = re.match(r"(?:(?:or|and|/)\s*)?\(?[A-Z]\)?(?:$|[.,)]| or )", found[2])
    return None if hedged or rest in words else at


def _words(text: str) -> list[str]:
    """Signs, decimal points, symbols and the marks that are part of a script's letters all stay."""
    text = re.sub(r"(?<=\d),(?=\d{3})|'|(?<=\b[^\W\d])\.", "", plain(text).casefold().replace("&", " and "))
    text = unicodedata.normalize("NFC", text)
    letters = rf"[^\W\d_]|[\0{''.join({c for c in text if unicodedata.category(c)[0] == 'M'})}]"
    symbols = "".join({c for c in text if unicodedata.category(c) in ("Sm", "So")})
    words = re.findall(rf"(?:(?<!\w)-)?\d+(?:\.\d+)?|(?:{letters})+#?|[\0{re.escape(symbols)}]", text)
    # `Vitamin A` does not end in an article.
    kept = [word for word in words[:-1] if word not in ("a", "an", "the")] + words[-1:]
    return [str(WORDS.get(word, word)) for word in kept] or text.split()


def _unaccented(words: list[str]) -> list[str]:
    bare = (re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", word)) for word in words)
    return [unicodedata.normalize("NFC", word) for word in bare]


def _hotpotqa(text: str, gold: str) -> bool:
    """SQuAD's normalization, as DSPy has it."""
    return normalize_text(text) == normalize_text(gold) != "" or text.lower() == gold.lower()


def _gaia(text: str, gold: str) -> bool:
    """Case and spaces do not count, nor punctuation outside lists. A list is compared item by item, in order."""
    mine, theirs = (re.split("[,;]", "".join(each.lower().rstrip(".").split())) for each in (text, gold))
    if len(theirs) == 1:
        return "".join(mine).translate(NO_PUNCTUATION) == theirs[0].translate(NO_PUNCTUATION)
    return len(mine) == len(theirs) and all(
        a == b or as_number(a) == as_number(b) is not None for a, b in zip(mine, theirs, strict=True)
    )


def _drop(text: str, gold: str) -> bool:
    """All the spans and nothing else, in any order. The parts of a date are spans too."""
    spans = gold.split() if MONTH.search(gold) and len(gold.split()) <= 3 else gold.split(", ")
    rest = f" {_drop_words(text)} "
    for span in sorted(filter(None, map(_drop_words, spans)), key=len, reverse=True):
        if f" {span} " not in rest:
            return False
        rest = rest.replace(f" {span} ", " | ", 1)
    return {*rest.split()} - {"and"} == {"|"} or text.lower() == gold.lower()


def _drop_words(text: str) -> str:
    """Hyphens part words. A number is compared by its value, and any other word as in SQuAD."""
    parts = (part.rstrip(".,") for part in re.split(r"[\s-]|,(?!\d)", text))
    words = (normalize_text(part) if (value := as_number(part)) is None else str(value) for part in parts)
    return " ".join(filter(None, words))


PUBLISHED: dict[str, Callable[[str, str], bool]] = {"hotpotqa": _hotpotqa, "gaia": _gaia, "drop": _drop}
