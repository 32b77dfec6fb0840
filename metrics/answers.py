"""Strict scoring of answers: a right one counts in any ordinary form, and a near miss or a hedge does not."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

TOLERANCE = Fraction(1, 1000)
LONGEST = 2000  # characters at the end of a reply, or after its marker, that are read
MARKER = re.compile(r"(?i)final\s+answer(?:[*_\s]*(?:is\b)?[*_\s]*[:=]|\s+is\b|[*_]*[ \t]*\n)")
NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-\s?(?=[$€£\d.]))?[$€£]?(?P<minus>-)?(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:e(?P<exponent>[+-]?\d{1,2})\b)?"
    r"(?:\s?/\s?(?P<below>[1-9]\d*)\b)?(?:\s(?P<scale>hundred|thousand|million|billion)\b)?"
)
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
WORDS = {word: n for n, word in enumerate(f"{UNITS} seventeen eighteen nineteen".split())}
TENS = {
    word: 10 * n
    for n, word in enumerate(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2)
}
SPELLED = re.compile(rf"\b(?:({'|'.join(TENS)})(?:[- ]({'|'.join(list(WORDS)[1:10])}))?|({'|'.join(WORDS)}))\b")
LEAD = re.compile(
    r"(?i)^(?:(?:so|thus|therefore),? )?(?:the (?:correct |right |best )?(?:answer|option|choice) is|answer|it is):?\s+"
)
DOUBT = re.compile(r"(?i)\b(?:not|never|(?:more|less|fewer|greater) than|between|at (?:least|most))\W*$")


def answer_correct(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> float:
    """The DSPy metric for questions. `gold.answer` is one right answer or several, and `gold.kind` names the scorer.

    An example with `options` is a choice. Without a kind, an answer is compared as a number if it is one, else as text.
    """
    answers = gold.answer if isinstance(gold.answer, list | tuple) else [gold.answer]
    return float(any(is_right(pred.answer, str(each), gold.get("kind"), gold.get("options") or ()) for each in answers))


def is_right(reply: str, gold: str, kind: str | None = None, options: Sequence[str] = ()) -> bool:
    text, marked = final_answer(reply)
    if not text:
        return False
    if options:
        return (chosen := option_of(text, options)) is not None and chosen == option_of(gold, options, text_first=True)
    if kind != "text" and (value := as_number(gold)) is not None:
        found = _number(text, marked)
        return found is not None and abs(found - value) <= (0 if kind in ("integer", "gaia") else TOLERANCE)
    return any(SAME.get(kind or "", _same_text)(each, gold) for each in (LEAD.sub("", text), text))


def final_answer(reply: str) -> tuple[str, bool]:
    """The line after the last marker, and whether there was one. Without, a boxed result or else the last line."""
    *before, after = MARKER.split(reply)
    after = _plain(after[:LONGEST] if before else after[-LONGEST:])
    boxed = re.findall(r"\\boxed\{([^{}]*)\}", after)
    lines = [line for each in after.splitlines() if (line := each.strip(" \t*_`$#>")) and line not in (r"\[", r"\(")]
    if before and lines and r"\boxed" not in lines[0]:
        return lines[0], True
    if boxed:
        return boxed[0 if before else -1].strip(), True
    return (lines[-1] if lines else ""), False


def as_number(text: str) -> Fraction | None:
    """If the text is one number and nothing else."""
    found = NUMBER.fullmatch(_plain(text).lower().strip().rstrip("%.").strip())
    return found and _value(found)


def _plain(text: str) -> str:
    text = re.sub(r"(?<=\d)([\u00bc-\u00be])", r" \1", text)
    text = unicodedata.normalize("NFKC", text).translate({0x2212: "-", 0x2013: "-", 0x2044: "/", 0x2019: "'"})
    text = re.sub(r"\\(?:text|mathbf|textbf|mathrm)\{([^{}]*)\}", r"\1", text.replace("{,}", ","))
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    return re.sub(r"\\([$%])|\\[,!()]|\*\*", r"\1", text)


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(found["digits"].replace(",", "")) * Fraction(10) ** int(found["exponent"] or 0)
    value = (value / int(found["below"] or 1) + int(found["whole"] or 0)) * SCALES.get(found["scale"], 1)
    return -value if found["sign"] or found["minus"] else value


def _number(text: str, marked: bool) -> Fraction | None:
    """The first number after a marker, or else the last one. A sum stands for what follows its `=`."""
    text = text.lower()
    if "=" in (bare := re.sub(r"\([^()]*=[^()]*\)", "", text)):
        text, marked = bare.rpartition("=")[2], True
    if not re.search(r"\d", text):
        text = SPELLED.sub(lambda m: str(TENS.get(m[1], 0) + WORDS.get(m[2] or m[3], 0)), text)
    if not (found := list(NUMBER.finditer(text))):
        return None
    at = 0 if marked else len(found) - 1
    for left, right in list(itertools.pairwise(found))[max(at - 1, 0) : at + 1]:
        gap = text[left.end() : right.start()]
        if re.search(r"\bor\b", gap) or re.fullmatch(r"\s*(?:[-+*/x^,:\u00d7]|to|and)?\s*", gap):
            return _value(left) if _value(left) == _value(right) and "or" in gap else None
    return None if DOUBT.search(text[: found[at].start()]) else _value(found[at])


def _words(text: str) -> list[str]:
    """Case, accents, articles and punctuation do not count. Signs and decimal points do."""
    text = "".join(c for c in unicodedata.normalize("NFKD", _plain(text).casefold()) if not unicodedata.combining(c))
    text = re.sub(r"(?<=\d),(?=\d{3})|'|(?<=\b[^\W\d])\.", "", text.replace("&", " and "))
    words = re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d_]+[+#]*", text)
    return [str(WORDS.get(word, word)) for word in words if word not in ("a", "an", "the")] or words or text.split()


def _same_text(text: str, gold: str) -> bool:
    if _words(gold) in (["yes"], ["no"]):  # these are often followed by their reason
        text = re.split(r"[,.;:!] (?!(?i:or|no|yes)\b)", text)[0]
    return _words(text) == _words(gold)


def _same_items(text: str, gold: str) -> bool:
    """GAIA's lists: item by item, in order."""
    mine, theirs = (re.split(r"[,;]", each.rstrip(".")) for each in (text, gold))
    return len(mine) == len(theirs) and all(
        as_number(a) == as_number(b) if as_number(b) is not None else "".join(_words(a)) == "".join(_words(b))
        for a, b in zip(mine, theirs, strict=True)
    )


def _same_spans(text: str, gold: str) -> bool:
    """DROP's several spans, and the parts of its dates, come in any order."""
    return sorted(word for word in _words(text) if word != "and") == sorted(w for w in _words(gold) if w != "and")


def option_of(text: str, options: Sequence[str], text_first: bool = False) -> int | None:
    """An option's letter, its text, or both if they agree."""
    text = text if _words(text) in map(_words, options) else LEAD.sub("", text.strip())
    by_text = next((at for at, each in enumerate(options) if _plain(each).split() == _plain(text).split()), None)
    if by_text is None:  # options that differ only in their symbols cannot be told apart by their words
        alike = [at for at, each in enumerate(options) if _words(each) == _words(text)]
        by_text = alike[0] if len(alike) == 1 else None
    found = re.fullmatch(r"(?is)(?:option |choice )?[(\[]?([a-z])(?:[)\].:,]+\s*|\s+[-(]\s*|$)(.*)", text)
    if (
        not found
        or (at := ord(found[1].lower()) - ord("a")) >= len(options)
        or (by_text is not None and (text_first or found[2]))
    ):
        return by_text
    others = [each for place, each in enumerate(options) if place != at and _words(each) == _words(found[2])]
    hedged = re.match(r"(?:(?:or|and|/)\s*)?\(?[A-Z]\)?(?:$|[.,)]| or )", found[2]) and _words(found[2]) != _words(
        options[at]
    )
    return None if hedged or (others and _words(found[2]) != _words(options[at])) else at


SAME: dict[str, Callable[[str, str], bool]] = {"gaia": _same_items, "drop": _same_spans}
