"""Files that people write."""

from pathlib import Path

MAX_BYTES = 100_000


def read_text(path: Path) -> str:
    """A config, a `.env` or a list of servers."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes, which no file of settings is.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
