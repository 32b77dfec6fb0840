"""Data sets of questions: from Hugging Face by name, or the user's own JSONL or CSV."""

import csv
import io
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import dspy

from ..envs.extras import require
from .files import MAX_DATA_BYTES, read_lines, read_text
from .questions import QUESTION, column, example_of

Split = Literal["train", "test"]
# The hub's id and configuration, the splits for training and for testing, and the scorer.
HUB = {
    "gsm8k": ("openai/gsm8k", "main", "train", "test", None),
    "hotpotqa": ("hotpotqa/hotpot_qa", "fullwiki", "train", "validation", None),
    "drop": ("ucinlp/drop", None, "train", "validation", "drop"),
    "medqa": ("openlifescienceai/medqa", None, "train", "test", None),
    "mmlu": ("cais/mmlu", "all", "dev", "test", None),
    "aime25": ("math-ai/aime25", None, "test", "test", "integer"),
    "gaia": ("gaia-benchmark/GAIA", "2023_all", "validation", "validation", "gaia"),
}
TRAINING_ROWS = {"aime25": 20, "gaia": 65}  # of the sets that have one split with answers
MMLU_GROUPS = {
    "math": "math|algebra|statistics",
    "physics": "physics",
    "bio": "biology|anatomy",
    "chemistry": "chemistry",
    "cs": "computer|machine_learning",
    "other": "",
}


def is_file(name: str) -> bool:
    return Path(name).expanduser().is_file()


def load_questions(name: str, split: Split = "test") -> list[dspy.Example]:
    """A file is read whole. MMLU's groups can be combined, as in `mmlu_math_physics`."""
    if is_file(name):
        path = Path(name).expanduser()
        rows = _table(path) if path.suffix.lower() in (".csv", ".tsv") else read_lines(path)
        return _examples(
            rows, path.stem, path.parent, None, f"Line {{}} of {path.name.replace('{', '{{').replace('}', '}}')}"
        )
    key, *groups = name.strip().lower().replace("hotpot_qa", "hotpotqa").split("_")
    if key not in HUB or not set(groups) <= set(MMLU_GROUPS if key == "mmlu" else ()):
        raise ValueError(
            f"{name!r} is neither a file nor a data set. Those are: {', '.join(HUB)}, and mmlu with any of "
            f"{', '.join(MMLU_GROUPS)}, as in mmlu_math_physics."
        )
    *_, training, testing, kind = HUB[key]
    found, folder = _from_hub(key, training if split == "train" else testing)
    rows = [row for row in found if not groups or _group(row["subject"]) in groups]
    if key in TRAINING_ROWS:
        rows = random.Random(42).sample(rows, len(rows)) if key == "gaia" else rows
        rows = rows[: TRAINING_ROWS[key]] if split == "train" else rows[TRAINING_ROWS[key] :]
    return _examples(enumerate(rows, 1), "_".join((key, *groups)), folder, kind, f"Row {{}} of {key}", strict=False)


def _from_hub(key: str, split: str) -> tuple[Any, Path]:
    datasets, (source, configuration, *_) = require("datasets", "training"), HUB[key]
    try:
        if key == "gaia":  # its attachments are files beside the table
            from huggingface_hub import snapshot_download

            source = snapshot_download(source, repo_type="dataset", allow_patterns=["README.md", "2023/validation/*"])
            return datasets.load_dataset(
                "parquet", data_files=f"{source}/2023/validation/metadata.parquet", split="train"
            ), Path(source)
        return datasets.load_dataset(source, configuration, split=split), Path()
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's errors
        gated = " It is gated: accept its terms on the hub, and set HF_TOKEN." * (key == "gaia")
        raise ValueError(
            f"{HUB[key][0]} cannot be loaded from Hugging Face ({type(error).__name__}).{gated} "
            "A JSONL or CSV file can be given instead."
        ) from None


def _group(subject: str) -> str:
    return next(group for group, pattern in MMLU_GROUPS.items() if re.search(pattern, subject))


def _examples(
    rows: Iterable[tuple[int, Mapping[str, Any]]],
    name: str,
    folder: Path,
    kind: str | None,
    place: str,
    strict: bool = True,
) -> list[dspy.Example]:
    """A public set's few rows without an answer are left out. In a user's file, one is an error."""
    examples, faults = [], []
    for number, row in rows:
        try:
            examples.append(example_of(row, name, folder, kind))
        except (ValueError, TypeError, AttributeError) as error:
            faults.append(f"{place.format(number)} cannot be used: {error}.")
            if strict or len(faults) > 10 + number / 100:
                raise ValueError(faults[0]) from None
    if not examples:
        raise ValueError(faults[0] if faults else f"{name} holds no questions.")
    return examples


def _table(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The separator is the one under which the first line has a question column."""
    text = read_text(path, MAX_DATA_BYTES)
    head = next(
        (line for line in text[:100_000].splitlines() if line.strip(" \t,;|") and not line.lower().startswith("sep=")),
        "",
    )
    separator = next(
        (each for each in ",;\t|" if {*map(column, next(csv.reader([head], delimiter=each), []))} & {*QUESTION}), ","
    )
    reader, names = (
        csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=separator != "\t"),
        None,
    )
    try:
        for cells in reader:
            if not "".join(cells).strip() or (names is None and cells[0].lower().startswith("sep=")):
                continue
            if names is None:
                names = list(map(column, cells))
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise csv.Error(f"the column {twice[0]} comes twice")
                continue
            if "".join(cells[len(names) :]).strip():
                raise csv.Error(f"it has more cells than the first line; put quotes around a text with {separator!r}")
            row = dict(zip(names, [*cells, *[""] * len(names)], strict=False))
            yield (
                reader.line_num,
                row | ({"answer": _decimal(row["answer"])} if separator != "," and "answer" in row else {}),
            )
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {path.name} cannot be read: {error}.") from None


def _decimal(answer: str) -> str:
    """Where a spreadsheet does not separate with commas, it may well write decimals with them."""
    if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", answer):
        raise csv.Error(f"the comma in {answer} may mark decimals or thousands; use a point, or leave it out")
    return answer.replace(",", ".") if re.fullmatch(r"\s*-?\d+,\d+\s*", answer) else answer
