"""Questions as DSPy examples, from any of the layouts that the well-known data sets have."""

import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...metrics.answers import as_number, option_of
from .columns import is_empty, text_of
from .hub import KNOWN, known
from .loading import Split, is_file, load_rows
from .numbers import Numbers
from .rows import CELL_CHARS, loose

QUESTION, ANSWER = ("question", "problem"), ("answers_spans", "answer", "final_answer", "correct_answer")
GAPS = ("nan", "n/a", "na", "null", "inf", "-inf")
LETTERS = string.ascii_uppercase


def load_questions(name: str | Path, split: Split = "test") -> list[dspy.Example]:
    """Examples with a `question` and an `answer`, for ARC, from a file or the hub.

    A file is read whole, and a row that cannot be used is an error. A public set's few such rows are left out.
    """
    rows, public = load_rows(name, split, wanted=(*QUESTION, *ANSWER)), not is_file(name)
    found = known(str(name)) if public else None
    dataset, kind = rows.name if public else Path(name).stem, found and KNOWN[found[0]].kind
    column = rows.column("answer", "correct_answer") if rows.separator else None
    numbers, examples, faults = Numbers(rows, column or ""), [], []
    for number, (place, row) in enumerate(zip(rows.places, rows, strict=True), 1):
        try:
            if column:
                row = row | {column: numbers.plain(row[column], units=True) or row[column]}
            examples.append(_example(row, dataset, rows.folder, kind))
        except ValueError as error:
            faults.append(f"{place} cannot be used: {error}.")
            if not public or len(faults) > 10 + number / 100:
                raise BadInput(faults[0]) from None
    if not examples:
        raise BadInput(faults[0])
    if not public:
        _refuse_gaps(rows.places, [each.answer[0] for each in examples])
    return examples


def _refuse_gaps(places: Sequence[str], answers: Sequence[str]) -> None:
    """`NaN` or `n/a` can be an answer, but among numbers it stands for a missing one."""
    gaps = [at for at, each in enumerate(answers) if each.lower() in GAPS]
    if gaps and sum(as_number(each) is not None for each in answers) == len(answers) - len(gaps) > len(gaps):
        raise BadInput(f"{places[gaps[0]]} cannot be used: its answer is {answers[gaps[0]]}, and the rest are numbers.")


def _example(found: Mapping[str, Any], dataset: str, folder: Path, kind: str | None) -> dspy.Example:
    """Raises a `ValueError` that says what the row lacks. `folder` is where its attachment is."""
    found = {**found, **(found["data"] if isinstance(found.get("data"), Mapping) else {})}
    row = {loose(name): value for name, value in found.items()}
    (_, question), (answer_column, answer) = _cell(row, QUESTION, found), _cell(row, ANSWER, found)
    question = "\n\n".join(text_of(part).strip() for part in (row.get("passage"), question) if not is_empty(part))
    layouts = {"drop": "passage" in row, "hotpotqa": "supportingfacts" in row, "gaia": answer_column == "final_answer"}
    kind = kind or next(filter(layouts.get, layouts), None)
    fields: dict[str, Any] = {"dataset": dataset, "kind": kind, "answer": _answers(answer, row)}
    if options := row.get("options") or row.get("choices"):
        if not isinstance(options, Mapping | list) or len(options) > len(LETTERS):
            raise ValueError("its options are not a list of at most 26")
        options = [str(each) for each in (options.values() if isinstance(options, Mapping) else options)]
        question += "".join(f"\n{letter}. {each}" for letter, each in zip(LETTERS, options, strict=False))
        fields["options"] = options
        if type(answer) is int and "choices" in row:
            fields["answer"] = options[answer : answer + 1] if answer >= 0 else []
        if all(option_of(gold, options, text_first=True) is None for gold in fields["answer"]):
            raise ValueError("its answer is none of its options")
    if not fields["answer"]:
        raise ValueError("its answer is empty")
    if len(question) > CELL_CHARS:
        raise ValueError(f"its question has more than {CELL_CHARS:,} characters")
    inputs = {"question": question}
    if name := row.get("attachment") or row.get("filepath"):
        path = folder / str(name)
        inputs = {"question": f"{question}\n\nAttached file: {path.name}", "attachment": str(path.absolute())}
    return dspy.Example(**inputs, **fields).with_inputs(*inputs)


def _cell(row: Mapping[str, Any], names: Sequence[str], columns: Mapping[str, Any]) -> tuple[str, Any]:
    if (name := next((name for name in names if loose(name) in row), None)) is None:
        wanted = "question" if names is QUESTION else "answer"
        raise ValueError(f"it has no column `{wanted}`, only {', '.join(columns) or 'none'}")
    if is_empty(cell := row[loose(name)]):
        raise ValueError(f"its {name} is {str(cell or '').strip() or 'empty'}")
    return name, cell


def _answers(answer: Any, row: Mapping[str, Any]) -> list[str]:
    """Any one of them is right."""
    if isinstance(answer, Mapping) and "types" not in answer and answer.keys() & {"number", "date"}:
        found = [  # DROP as its authors wrote it
            each.get("number") or ", ".join(each.get("spans") or ()) or " ".join((each.get("date") or {}).values())
            for each in (answer, *(row.get("validatedanswers") or ()))
        ]
    elif isinstance(answer, Mapping):
        found = _whole_answers(answer.get("spans") or [], answer.get("types") or [])
    else:
        found = answer if isinstance(answer, list) else [text_of(answer).rpartition("####")[2]]
    return list(dict.fromkeys(text_of(each).strip() for each in found if not is_empty(each)))


def _whole_answers(spans: Sequence[str], types: Sequence[str]) -> list[str]:
    """On the hub, DROP's `spans` run together the parts of each annotator's answer, with nothing between annotators.

    A number or a date is a whole answer. Among the others, an annotator's answer ends where a part comes again.
    """
    whole, groups = [], [list[str]()]
    for span, kind in zip(spans, types or ["span"] * len(spans), strict=True):
        if kind != "span":
            whole.append(span)
        elif any(_overlap(span, each) for each in groups[-1]):
            groups.append([span])
        else:
            groups[-1].append(span)
    return [*whole, *(", ".join(group) for group in groups if len(group) >= len(groups[0]))]


def _overlap(one: str, other: str) -> bool:
    """Annotators mark more or less of the same words: `Bears` and `Chicago Bears`."""
    mine, theirs = ({*each.casefold().split()} for each in (one, other))
    return mine <= theirs or theirs <= mine
