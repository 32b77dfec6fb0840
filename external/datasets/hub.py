"""Data sets on Hugging Face: the well-known ones by a short name, and any other by its id."""

import random
import re
from pathlib import Path
from typing import Any, NamedTuple

from ...envs.errors import BadInput
from ...envs.extras import require
from .rows import MAX_ROWS, Rows


class Known(NamedTuple):
    id: str
    configuration: str | None
    train: str = "train"
    test: str = "test"
    kind: str | None = None  # of its scorer
    training_rows: int | None = None  # where only one split has answers


KNOWN = {
    "gsm8k": Known("openai/gsm8k", "main"),
    "hotpotqa": Known("hotpotqa/hotpot_qa", "fullwiki", test="validation", kind="hotpotqa"),
    "drop": Known("ucinlp/drop", None, test="validation", kind="drop"),
    "medqa": Known("openlifescienceai/medqa", None),
    "mmlu": Known("cais/mmlu", "all", train="dev"),
    "aime25": Known("math-ai/aime25", None, train="test", kind="integer", training_rows=20),
    "gaia": Known("gaia-benchmark/GAIA", "2023_all", "validation", "validation", "gaia", 65),
}
MMLU_GROUPS = {
    "math": "math|algebra|statistics",
    "physics": "physics",
    "bio": "biology|anatomy",
    "chemistry": "chemistry",
    "cs": "computer|machine_learning",
    "other": "",
}
ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?")


def known(name: str) -> tuple[str, str] | None:
    """Its key in `KNOWN`, and for MMLU the subject or the groups that follow."""
    plain = next((key for key, each in KNOWN.items() if each.id.lower() == name.strip().lower()), name.strip().lower())
    key, _, part = re.sub(r"[ :/-]", "_", plain.removeprefix("cais/")).replace("hotpot_qa", "hotpotqa").partition("_")
    return (key, part) if key in KNOWN and (key == "mmlu" or not part) else None


def read_hub(name: str, split: str) -> Rows:
    if found := known(name):
        key, part = found
        name, source = "_".join(filter(None, found)), KNOWN[key]
        rows, folder = download(source.id, source.configuration, source.train if split == "train" else source.test)
        rows = _subjects(rows, part) if part else rows
        if source.training_rows:
            rows = random.Random(42).sample(list(rows), len(rows)) if key == "gaia" else list(rows)
            rows = rows[: source.training_rows] if split == "train" else rows[source.training_rows :]
    elif (found := ID.fullmatch(name)) and not Path(name).parent.exists():
        rows, folder = download(found[1], found[2], split)
    else:
        raise BadInput(
            f"{name!r} is neither a file nor a data set. Those are: {', '.join(KNOWN)}; mmlu with a subject or "
            f"any of {', '.join(MMLU_GROUPS)}, as in mmlu_anatomy or mmlu_math_physics; and ids such as owner/name."
        )
    return Rows(name, ((f"Row {number} of {name}", row) for number, row in enumerate(rows, 1)), folder)


def download(source: str, configuration: str | None, split: str) -> tuple[Any, Path]:
    """The rows, and the folder of their attachments. A set without a `test` split is tested on `validation`."""
    datasets, gaia = require("datasets", "training"), source == KNOWN["gaia"].id
    try:
        if gaia:  # its attachments are files beside the table
            from huggingface_hub import snapshot_download

            folder = snapshot_download(source, repo_type="dataset", allow_patterns=["README.md", "2023/validation/*"])
            table = f"{folder}/2023/validation/metadata.parquet"
            return datasets.load_dataset("parquet", data_files=table, split="train"), Path(folder)
        splits = datasets.get_dataset_split_names(source, configuration)
        if (split := "validation" if split == "test" and split not in splits else split) not in splits:
            raise BadInput(f"{source} has no split for that, only {', '.join(splits)}.")
        rows = datasets.load_dataset(source, configuration, split=split)
    except BadInput:
        raise
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's errors
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        advice = "It is gated: accept its terms on the hub, and set HF_TOKEN. " * gaia
        raise BadInput(
            f"{source} is no file, and cannot be loaded from Hugging Face ({type(error).__name__}: {cause}). {advice}"
            "A configuration is named as in owner/name:configuration."
        ) from None
    if len(rows) > MAX_ROWS:
        raise BadInput(f"{source} has more than {MAX_ROWS:,} rows, which is the most.")
    if source in (each.id for each in KNOWN.values()):
        return rows, Path()
    # A model cannot guess a class's number. A hidden label is -1.
    labels = {c: dict(enumerate(kind.names)) for c, kind in rows.features.items() if type(kind) is datasets.ClassLabel}
    return (row | {column: names.get(row[column]) for column, names in labels.items()} for row in rows), Path()


def _subjects(rows: Any, part: str) -> list[Any]:
    """MMLU's rows of one subject, or of some groups."""
    subjects = {row["subject"] for row in rows}
    if part in subjects:
        chosen = {part}
    elif {*part.split("_")} <= {*MMLU_GROUPS}:
        group = {s: next(name for name, words in MMLU_GROUPS.items() if re.search(words, s)) for s in subjects}
        chosen = {subject for subject in subjects if group[subject] in part.split("_")}
    else:
        raise BadInput(
            f"MMLU has no subject {part!r}. Its groups are {', '.join(MMLU_GROUPS)}, and its subjects "
            f"{', '.join(sorted(subjects))}."
        )
    return [row for row in rows if row["subject"] in chosen]
