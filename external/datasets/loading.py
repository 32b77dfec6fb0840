"""The one loader of data sets: a CSV, JSON, JSONL or Parquet file, or a name on Hugging Face."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from ...envs.errors import BadInput
from ...programs.runtime.stored import check_size
from ..files import MAX_DATA_BYTES, read_rows
from .hub import read_hub
from .rows import MAX_ROWS, Rows
from .spreadsheets import read_table

Split = Literal["train", "test"]
TABLES, WORKBOOKS = (".csv", ".tsv"), (".xlsx", ".xls", ".ods", ".numbers")


def is_file(source: str | Path) -> bool:
    """Whether a data set's name is that of a file, and not of a set on the hub."""
    return Path(source).expanduser().is_file()


def load_rows(source: str | Path, split: Split = "train", *, wanted: Collection[str] = ()) -> Rows:
    """A list of dicts, from column to cell. A CSV file's cells are text; `typed_rows` converts them.

    A file is read whole, whatever the `split`. `wanted` are columns that tell a CSV file's heading from a title.
    """
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir() or not path.exists():  # a folder that happens to be called gsm8k does not hide the data set
        if suffix in (*TABLES, *WORKBOOKS, ".json", ".jsonl", ".parquet"):
            raise BadInput(f"There is no file {path}.")
        return read_hub(str(source), split)
    if suffix in WORKBOOKS:
        raise BadInput(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    if suffix in TABLES:
        return read_table(path, wanted)
    rows = Rows(path.name, _parquet(path) if suffix == ".parquet" else read_rows(path), path.parent)
    lists = [
        cell for cell in rows[0].values() if isinstance(cell, list) and cell and all(type(e) is dict for e in cell)
    ]
    if suffix == ".json" and len(rows) == len(lists) == 1 and not rows.column(*wanted):  # as in {"data": [...]}
        return Rows(path.name, ((f"Item {n} of {path.name}", row) for n, row in enumerate(lists[0], 1)), path.parent)
    return rows


def _parquet(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    check_size(path, MAX_DATA_BYTES)
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
            if file.metadata.num_rows > MAX_ROWS or size > MAX_DATA_BYTES:
                raise BadInput(f"{path} holds more than {MAX_ROWS:,} rows or {MAX_DATA_BYTES:,} bytes, the most.")
            for number, row in enumerate((row for batch in file.iter_batches() for row in batch.to_pylist()), 1):
                yield f"Row {number} of {path.name}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path} cannot be read as Parquet: {error}") from None
