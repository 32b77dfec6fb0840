"""Chooses the comparison that a gold answer calls for."""

import re
from collections.abc import Sequence
from typing import Any

from .formulas import compare, is_formula
from .numbers import SPELLED, as_number, close, stated_numbers
from .replies import LEAD, final_answer, plain
from .texts import PUBLISHED, option_of, same_text


def answer_correct(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> float:
    """The DSPy metric for questions. `gold.answer` is one right answer or several, and `gold.kind` names the scorer.

    An example with `options` is a choice. Otherwise an answer is compared as a number, a formula or a text.
    """
    answers = gold.answer if isinstance(gold.answer, list | tuple) else [gold.answer]
    about = gold.get("kind"), gold.get("options") or (), str(gold.get("question") or "")
    return float(any(is_right(str(pred.answer), str(each), *about) for each in answers))


def is_right(reply: str, gold: str, kind: str | None = None, options: Sequence[str] = (), question: str = "") -> bool:
    text, marked = final_answer(reply)
    if not text:
        return False
    if options:
        chosen = option_of(text, options)
        if chosen is None and not marked:  # the choice may come first, and its reasons after it
            chosen = option_of(final_answer(reply.strip().partition("\n")[0])[0], options)
        return chosen is not None and chosen == option_of(gold, options, text_first=True)
    if kind != "text" and as_number(gold) is not None:
        if not (
            marked or re.search(r"\d", text) or SPELLED.search(text.lower())
        ):  # a closing remark may follow the answer
            text = final_answer("\n".join(line for line in reply.splitlines() if re.search(r"\d", line)))[0]
        return _same_number(text, marked, gold, kind, question)
    if kind is None and is_formula(gold := plain(gold)):
        return _same_formula(text, gold)
    # A yes or a no is often followed by its reason.
    bare = (
        re.split(r"(?:[,.;:!]| [-\u2014]) (?!(?i:or|no|yes)\b)", text)[0]
        if gold.lower() in ("yes", "no")
        else LEAD.sub("", text)
    )
    return any(PUBLISHED.get(kind or "", same_text)(each, plain(gold)) for each in (bare, text))


def _same_number(text: str, marked: bool, gold: str, kind: str | None, question: str) -> bool:
    value, exact = as_number(gold) or 0, kind in ("integer", "gaia")
    if value.denominator == 1 and re.search(r"[/^!]|\\sqrt", text) and _echoes(text, question):
        return False
    if found := stated_numbers(text, marked, percent="%" in gold):
        return any(each == value if exact else close(each, value) for each in found)
    # A sum or a product is work that was left undone. A root or a power is a way to write a number.
    last = text.rpartition("=")[2]
    return bool(re.search(r"[\^!\u221a\u03c0]|\\(?:sqrt|pi)", last)) and _same_formula(last, str(value))


def _echoes(text: str, question: str) -> bool:
    """`3^40` equals what `What is 3^40?` asks for, and is no answer to it."""
    given = re.findall(r"\d+", text.replace(",", ""))
    return len(given) > 1 and {*given} <= {*re.findall(r"\d+", plain(question).replace(",", ""))}


def _same_formula(text: str, gold: str) -> bool:
    if text.split() == gold.split():
        return True
    if inner := re.findall(r"\$([^$]+)\$", text):
        text = ", ".join(inner)
    text = re.split(r"(?i)\b(?:is|are|equals|get)\b:?", text)[-1].strip(" .")
    if not is_formula(text, bare=True):
        return False
    same, values = compare(text, gold)
    return close(*values) if values else same
