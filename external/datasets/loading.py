"""Data sets of questions: from Hugging Face by name, or the user's own JSONL, JSON or CSV."""

import random
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import dspy

from ...envs.errors import BadInput
from ...envs.extras import require
from ..files import read_rows
from .questions import example_of
from .spreadsheets import read_table

MAX_QUESTIONS = 1_000_000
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
        rows = read_table(path) if path.suffix.lower() in (".csv", ".tsv") else read_rows(path)
        return _examples(rows, path.stem, path.parent, None)
    key, *groups = name.strip().lower().replace("hotpot_qa", "hotpotqa").split("_")
    if key not in HUB or not set(groups) <= set(MMLU_GROUPS if key == "mmlu" else ()):
        raise BadInput(
            f"{name!r} is neither a file nor a data set. Those are: {', '.join(HUB)}, and mmlu with any of "
            f"{', '.join(MMLU_GROUPS)}, as in mmlu_math_physics."
        )
    *_, training, testing, kind = HUB[key]
    found, folder = _from_hub(key, training if split == "train" else testing)
    rows = [row for row in found if not groups or _group(row["subject"]) in groups]
    if key in TRAINING_ROWS:
        rows = random.Random(42).sample(rows, len(rows)) if key == "gaia" else rows
        rows = rows[: TRAINING_ROWS[key]] if split == "train" else rows[TRAINING_ROWS[key] :]
    placed = ((f"Row {number} of {key}", row) for number, row in enumerate(rows, 1))
    return _examples(placed, "_".join((key, *groups)), folder, kind, strict=False)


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
        raise BadInput(
            f"{HUB[key][0]} cannot be loaded from Hugging Face ({type(error).__name__}).{gated} "
            "A JSONL or CSV file can be given instead."
        ) from None


def _group(subject: str) -> str:
    return next(group for group, pattern in MMLU_GROUPS.items() if re.search(pattern, subject))


def _examples(
    rows: Iterable[tuple[str, Mapping[str, Any]]], name: str, folder: Path, kind: str | None, strict: bool = True
) -> list[dspy.Example]:
    """A public set's few rows without an answer are left out. In a user's file, one is an error."""
    examples, faults = [], []
    for number, (place, row) in enumerate(rows, 1):
        if number > MAX_QUESTIONS:
            raise BadInput(f"{name} has more than {MAX_QUESTIONS:,} questions, which is the most.")
        try:
            examples.append(example_of(row, name, folder, kind))
        except (ValueError, TypeError, AttributeError) as error:
            faults.append(f"{place} cannot be used: {error}.")
            if strict or len(faults) > 10 + number / 100:
                raise BadInput(faults[0]) from None
    if not examples:
        raise BadInput(faults[0] if faults else f"{name} holds no questions.")
    return examples
