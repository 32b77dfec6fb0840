"""The journal: every model reply and finished episode of a run folder, in SQLite."""

import sqlite3
import threading
import uuid
from pathlib import Path

from ...envs.errors import BadInput
from ...programs import Outage
from ...programs.runtime.memory import Memory
from ...programs.runtime.stored import check_format

FORMAT = 1


class Journal(Memory):
    """An entry is committed before it is used, so it survives `kill -9`. Keys are digests; no request is stored."""

    durable = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._lock = path, threading.Lock()
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            check_format(path, version, FORMAT)
            self._db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, text TEXT NOT NULL);"
                f"PRAGMA user_version={FORMAT};"
            )
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from None
        except sqlite3.DatabaseError as error:
            raise BadInput(f"{path} is not a journal ({error}). Move it away, or choose another folder.") from None
        self.put("id", uuid.uuid4().hex)
        self.id = self.get("id")  # tells this folder's runs from those of an earlier folder of the same name

    def get(self, key: str) -> str | None:
        with self._lock:
            row = self._db.execute("SELECT text FROM entries WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def put(self, key: str, text: str) -> None:
        try:
            with self._lock:
                self._db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (key, text))
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from None

    def spent(self) -> list[tuple[str, int, int]]:
        """For each model, the prompt and completion tokens of the stored replies."""
        tokens = "coalesce(sum(json_extract(text, '$.usage.{}_tokens')), 0)"
        with self._lock:
            return self._db.execute(
                f"SELECT json_extract(text, '$.model') AS model, {tokens.format('input')}, {tokens.format('output')} "
                "FROM entries WHERE text LIKE '{%' GROUP BY model HAVING model IS NOT NULL"
            ).fetchall()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _unwritable(self, error: sqlite3.Error) -> Outage:
        return Outage(f"{self.path} cannot be written ({error}). Free some disk space.")
