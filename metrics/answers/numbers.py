"""Numbers in prose, read exactly."""

import itertools
import re
from fractions import Fraction

from .replies import plain

TOLERANCE = Fraction(1, 1000)
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "k": 10**3, "million": 10**6, "billion": 10**9}
SCALES["trillion"] = 10**12
NUMBER = re.compile(
    r"(?<![a-z\d_.])(?P<sign>-\s?|(?:negative|minus) )?[$€£]?(?P<minus>-)?(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>(?:\d{1,3}(?:(?:,\d\d)*(?:,\d{3})+|(?: \d{3})+)(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
    r"(?:(?:e|\s?(?:[x*\u00d7\u00b7]|\\times|\\cdot)\s?10\^[{(]?)(?P<exponent>[+-]?\d{1,3})\b[})]?)?"
    rf"(?:\s?/\s?(?P<below>[1-9]\d*)\b)?(?:(?:\s(?!k)|(?=k))(?P<scale>{'|'.join(SCALES)})\b)?(?P<percent>\s?(?:%|percent))?"
)
UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: n for n, word in enumerate(f"{UNITS} seventeen eighteen nineteen".split())}
WORDS |= {word: 10 * n for n, word in enumerate(TENS.split(), 2)}
WORD = rf"(?:{'|'.join(WORDS)})\b"
SPELLED = re.compile(rf"\b{WORD}(?:[- ]{WORD}| (?:hundred|thousand|million|billion|dozen)\b(?:(?: and|,) {WORD})?)*")
# What comes just before a number tells its part in the sentence.
DOUBTED = re.compile(r"(?:\b(?:not|never|(?:more|less|fewer|greater) than|between|at (?:least|most))|n't|[<>≤≥≠±])\W*$")
INCIDENTAL = re.compile(
    r"(?:\b(?:after|before|in|for|over|per|on|within|during|from|by|with|at|each|every|all|the|those|these|day|week|step"
    r"|out of|among)\s)$"
)
STATED = re.compile(r"\b(?:is|are|was|were|be|has|have|had|gets?|equals?|mak\w+|leav\w+|total(?: of)?):?\s+$")
ASIDE = re.compile(r"\([^()]*(?:=|[a-z]{2}|\d\s?[-+*/x\u00d7]\s?\d)[^()]*\)|(?:\b(?:because|since)\b|, (?:not|as)\b).*")
FORMULA = re.compile(
    r"[\^\u221a\u03c0]|\\(?:sqrt|pi|frac)|\d[xyi]\b|\b(?:sqrt|pi)\b|\b(?:log|ln|sin|cos) ?[(\d_]|\b[a-z] ?[-+*/] ?\d"
)
TIDYING = {
    r"\b([kcm]?m|ft|in|units?)\^\{?[23]\}?": r"\1",  # a unit's exponent
    r"\b(?:usd|eur|gbp|rs\.?)(?=\d)|^<(?=[^<>]*>\W*$)": "",
    r"(?<![\d,])(\d+),(\d\d?)(?![\d,])": r"\1.\2",  # a decimal comma
    r"\ba (?=dozen|hundred|thousand|[mb]illion)": "one ",
    r"\b(?:one[- ]|a )half\b": "half",
    r"(\d (\w{3})\w*),? or [\d.]+ (?!\2)(?:second|minute|hour|day|week|month|year|cent|dollar)s?\b": r"\1",
}
LINK = re.compile(r"\s*(?:[-+*/x,:\u00d7\u00f7]|\\times|\\cdot|to|and)?\s*|.*\bor\b.*")


def as_number(text: str) -> Fraction | None:
    """If the text is one number and nothing else."""
    found = NUMBER.fullmatch(_linear(plain(text)).strip(" $€£°").rstrip(".")) if len(text) < 4000 else None
    return found and _value(found)


def close(found: Fraction | float, gold: Fraction | float) -> bool:
    """Within a thousandth, and within a thousandth of the gold answer's size."""
    return abs(found - gold) < TOLERANCE and abs(found - gold) <= TOLERANCE * abs(gold)


def stated_numbers(text: str, marked: bool, percent: bool) -> list[Fraction]:
    """The number that a line gives as its answer. It has two readings if just one of it and the gold is a percentage.

    There is none in a hedge, a range, a formula or an unfinished sum. A sum stands for what follows its `=`.
    """
    text = _linear(text)
    for pattern, replacement in TIDYING.items():
        text = re.sub(pattern, replacement, text)
    if re.search(r"\d", bare := ASIDE.sub(lambda found: found[0] * bool(re.search(r"\bor\b", found[0])), text)):
        text = bare
    if len(sides := re.split(r"(?<![<>!])=|\u2248|\\approx", text)) > 1:
        if re.search(r"\d.*\bor\b", sides[-2]):
            return []
        text, marked = sides[-1], True
    if not re.search(r"\d", text):
        text = SPELLED.sub(lambda found: str(_spelled(found[0])), text)
        text = re.sub(r"(?:and )?\bhalf\b", "1/2", text)
    if FORMULA.search(NUMBER.sub("0", text)) or not (numbers := list(NUMBER.finditer(text))):
        return []
    chosen = _chosen(text, numbers, marked)
    for left, right in itertools.pairwise(numbers):
        linked = chosen in (left, right) and LINK.fullmatch(text[left.end() : right.start()])
        if linked and not ("or" in linked[0] and {*_readings(left, False)} & {*_readings(right, False)}):
            return []
    return [] if DOUBTED.search(text[: chosen.start()]) else _readings(chosen, percent)


def _chosen(text: str, numbers: list[re.Match[str]], marked: bool) -> re.Match[str]:
    """`18 eggs in 3 days` and `After 3 days he has 18` both give 18."""
    free = [each for each in numbers if not INCIDENTAL.search(text[: each.start()])] or numbers
    return free[-1] if not marked or STATED.search(text[: free[-1].start()]) else free[0]


def _readings(found: re.Match[str], percent: bool) -> list[Fraction]:
    value = _value(found)
    return [value] if bool(found["percent"]) == percent else [value, value * 100 if percent else value / 100]


def _linear(text: str) -> str:
    return re.sub(
        r"(?:(\d) ?)?\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", lambda m: f"{m[1] or ''} {m[2]}/{m[3]}"[not m[1] :], text
    ).lower()


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(re.sub("[, ]", "", found["digits"])) * Fraction(10) ** int(found["exponent"] or 0)
    value = (value / int(found["below"] or 1) + int(found["whole"] or 0)) * SCALES.get(found["scale"], 1)
    return -value if found["sign"] or found["minus"] else value


def _spelled(words: str) -> int:
    total, group = 0, 0
    for word in re.findall(r"\w+", words):
        if word == "hundred":
            group *= 100
        elif word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group += WORDS.get(word, 0)
    return total + group
