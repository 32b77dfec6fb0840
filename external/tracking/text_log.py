"""`run.log`: what a folder's runs did, in words. A resumed run adds only what is new."""

import re
import time
from contextlib import suppress
from pathlib import Path

from ...optimizers.core.events import Event, Finished, Judged, Noted, Started, Tested

STAMP = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", re.MULTILINE)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class TextLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._known = set(STAMP.split(path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else ())

    def hear(self, event: Event) -> None:
        match event:
            case Started(kind="optimize"):
                settings = ", ".join(f"{name}={value}" for name, value in event.settings.items())
                self._write("The search begins, or goes on from its journal.", settings, always=True)
            case Started(label=label):
                self._write(f"Evaluating: {label}.", always=True)
            case Noted(text):
                self._write(text)
            case Judged(edit):
                notes = (f"{part}: {text}" for part, text in edit.notes.items())
                head = f"Edit {edit.number} ({', '.join(edit.modules) or 'no change'}) {edit.verdict}. {edit.reason}"
                self._write(head, *notes, edit.diff)
            case Finished(result=result) if result:
                self._write(f"The search ends. {result}", *result.origins, result.diff, always=True)
            case Finished(figures=figures):
                self._write(", ".join(f"{name} {value:.4g}" for name, value in figures.items()), always=True)
            case Tested(result):
                self._write(f"Tested. {result}", always=True)

    def _write(self, *parts: str, always: bool = False) -> None:
        entry = CONTROL.sub("", "\n".join(filter(None, parts))).replace("\n", "\n    ") + "\n"
        if always or entry not in self._known:
            with suppress(OSError), self.path.open("a", encoding="utf-8") as file:  # the journal reports a full disk
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {entry}")
