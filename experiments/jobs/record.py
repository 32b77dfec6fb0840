"""`settings.json`: what a folder ran with, which a command must repeat to resume it."""

import itertools
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...envs.errors import BadInput
from ...external.files import read_record, write_record

FORMAT = 2
FILE, PLAN = "settings.json", "plan.json"  # of one job, and of a batch
BUDGETS = ("cycles", "max_episodes")  # may be raised
# Format 1 held every optimizer's defaults, and these are no longer the defaults of every optimizer.
FIRST_DEFAULTS = {"cycles": ["inf"], "max_episodes": ["640", "2000"], "failure_score": [0.0], "algorithm": ["ppo"]}
FIRST_COMMANDS = {"arc train": "optimize", "arc evaluate": "evaluate"}


class Record(NamedTuple):
    settings: dict[str, Any]
    given: Collection[str]  # the others are defaults

    def difference(self, old: Mapping[str, Any], version: int, raisable: Collection[str] = ()) -> str | None:
        """The first setting in which a stored record differs, in words."""
        old = _from_first(old, self.given) if version == 1 else old
        for name, now in self.settings.items():
            was = old.get(name, now)  # it predates the setting
            if was != now and not (name in raisable and float(now) > float(was)):
                return f"{name} = {str(was)[:80]}, not {str(now)[:80]}"
        return None

    def check(self, folder: Path) -> None:
        if (folder / PLAN).exists():
            raise BadInput(f"{folder} holds a comparison, a sweep or a campaign. Choose another --out.")
        if (folder / FILE).exists():
            stored = read_record(folder / FILE, FORMAT, "settings")
            if difference := self.difference(stored["settings"], stored["format"], BUDGETS):
                raise BadInput(
                    f"{folder} holds a run with {difference}. "
                    "Restore that setting to resume the run, or choose another --out."
                )

    def write(self, folder: Path) -> None:
        write_record(folder / FILE, FORMAT, {"settings": self.settings})


def _from_first(old: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """Its digest of the data is dropped, since rows are now read differently."""
    old = {"program": None, **old, "command": FIRST_COMMANDS.get(old.get("command", ""), old.get("command"))}
    dropped = {"data", *(name for name, was in FIRST_DEFAULTS.items() if name not in given and old.get(name) in was)}
    dropped |= {"train_seeds"} - {*given}  # a comparison wrote them out
    dropped |= set() if old.get("sampling") else {"sampling"}  # the paper's configs had none
    return {name: was for name, was in old.items() if name not in dropped}


def stored_command(folder: Path) -> str | None:
    return (
        read_record(folder / FILE, FORMAT, "settings")["settings"].get("command") if (folder / FILE).exists() else None
    )


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())
