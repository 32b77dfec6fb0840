"""Rows of questions as DSPy examples, from any of the layouts that the well-known data sets have."""

import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...metrics.answers import is_right

QUESTION, ANSWER = ("question", "problem"), ("answers_spans", "answer", "final_answer", "correct_answer")
QUESTION_CHARS = 200_000


def column(name: object) -> str:
    return "_".join(str(name).strip().lower().replace("-", " ").split())


def example_of(row: Mapping[str, Any], dataset: str, folder: Path, kind: str | None = None) -> dspy.Example:
    """Raises a `ValueError` that says what the row lacks. `folder` is where its attachment is."""
    row = {column(name): value for name, value in row.items()}
    if isinstance(row.get("data"), Mapping):
        row |= {column(name): value for name, value in row["data"].items()}
    (_, question), (answer_column, answer) = _cell(row, QUESTION), _cell(row, ANSWER)
    question = "\n\n".join(str(part).strip() for part in (row.get("passage"), question) if part)
    kind = kind or ("drop" if "passage" in row else "gaia" if answer_column == "final_answer" else None)
    fields: dict[str, Any] = {"dataset": dataset, "kind": kind, "answer": _answers(answer, row)}
    if options := row.get("options") or row.get("choices"):
        if not isinstance(options, Mapping | list) or len(options) > len(string.ascii_uppercase):
            raise BadInput("its options are not a list of at most 26")
        options = [str(each) for each in (options.values() if isinstance(options, Mapping) else options)]
        question += "".join(
            f"\n{letter}. {each}" for letter, each in zip(string.ascii_uppercase, options, strict=False)
        )
        fields["options"] = options
        if type(answer) is int and "choices" in row:
            fields["answer"] = options[answer : answer + 1] if answer >= 0 else []
        if not any(
            is_right(f"Final Answer: {letter}", gold, None, options)
            for gold in fields["answer"]
            for letter in string.ascii_uppercase[: len(options)]
        ):
            raise BadInput("its answer is none of its options")
    if not fields["answer"]:
        raise BadInput("its answer is empty")
    if len(question) > QUESTION_CHARS:
        raise BadInput(f"its question has more than {QUESTION_CHARS:,} characters")
    inputs = {"question": question}
    if name := row.get("attachment") or row.get("file_path"):
        path = folder / str(name)
        inputs = {"question": f"{question}\n\nAttached file: {path.name}", "attachment": str(path.absolute())}
    return dspy.Example(**inputs, **fields).with_inputs(*inputs)


def _cell(row: Mapping[str, Any], names: Sequence[str]) -> tuple[str, Any]:
    if (name := next((name for name in names if name in row), None)) is None:
        wanted = "question" if names is QUESTION else "answer"
        raise BadInput(f"it has no column `{wanted}`, only {', '.join(row) or 'none'}")
    if row[name] is None or not str(row[name]).strip():
        raise BadInput(f"its {name} is empty")
    return name, row[name]


def _answers(answer: Any, row: Mapping[str, Any]) -> list[str]:
    """Any one of them is right."""
    if isinstance(answer, Mapping) and "number" not in answer:
        found = answer.get("spans") or []
    elif isinstance(answer, Mapping):  # DROP as its authors wrote it
        found = [
            each.get("number") or ", ".join(each.get("spans") or ()) or " ".join((each.get("date") or {}).values())
            for each in (answer, *(row.get("validated_answers") or ()))
        ]
    else:
        found = answer if isinstance(answer, list) else [str(answer).rpartition("####")[2]]
    return list(dict.fromkeys(text for each in found if (text := str(each).strip())))
