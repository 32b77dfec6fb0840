"""Reads the episodes that `outputs` wrote, for `acon export` and `acon optimize --from`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ....envs.errors import BadInput
from ....envs.registry import constants
from ....external.files import read_record
from ....optimizers.acon.hindsight import Attempt
from ....programs import Step
from ....programs.compression.guidelines import SLOT, Compressed, result_of
from ....programs.runtime.stored import loading
from ....prompts import load
from .outputs import FILES, FORMAT

EXPERIMENT = re.compile(r"[?&]experiment=[^&]*")  # names AppWorld's output, and changes no task


def tasks_in(run: Path) -> list[Path]:
    """Of an optimization, its result's. Those that the summary lists count even if their folders are gone."""
    for folder in (run, *(run / "episodes" / label for label in ("agent", "result", "start"))):
        if found := {path for path in folder.glob("task_*") if path.is_dir()}:
            if (summary := folder / "experiment_summary.json").exists():
                found |= {folder / name for name in read_record(summary, FORMAT, "tasks")["tasks"]}
            return sorted(found)
    raise BadInput(f"{run} holds no evaluated episodes. Give the --out folder of `rapoa acon run`.")


def verdict_of(task: Path) -> dict[str, Any] | None:
    if not (task / "results.json").exists():
        return None
    verdict = read_record(task / "results.json", FORMAT)
    return verdict if isinstance(verdict.get("success"), bool) else None


def listed(file: Path) -> AbstractContextManager[Any]:
    """What goes wrong inside is blamed on the file."""
    return loading(file, "It was not written by `rapoa acon run`, or is damaged.")


def attempts_in(runs: Sequence[str], env: str) -> list[Attempt]:
    """The evaluated episodes of these folders, which must have played `env`."""
    found, ids = [], getattr(constants(env), "ids", None)
    for task in (task for run in runs for task in tasks_in(Path(run).expanduser())):
        if verdict := verdict_of(task):
            if EXPERIMENT.sub("", str(verdict.get("env"))).lower() != EXPERIMENT.sub("", env).lower():
                raise BadInput(f"{task} is an episode of {verdict.get('env')}, not of {env}. Give that as --env.")
            with listed(task / "env_history.json") as played:
                scenes = ["", *(each["output"] for each in played)]
                steps = [Step(scene=scene, action=each["action"]) for scene, each in zip(scenes, played, strict=False)]
                seed = ids.index(verdict["task"]) if ids else int(verdict["task"])
            found.append(Attempt((env, seed), verdict["success"], steps, list(_calls(task)), verdict.get("report", "")))
    return found


def _calls(task: Path) -> Iterator[Compressed]:
    for compressor, name in FILES.items():
        if (task / name).exists():
            with listed(task / name) as events:
                for event in events:
                    slots = event.get("slots") or _slots(compressor, event["prompt"])
                    inputs = {slot: str(slots[slot]) for slot in SLOT.findall(load(f"acon/{compressor}"))}
                    yield Compressed(compressor, event["step"] - 1, inputs, result_of(compressor, event["reply"]))


def _slots(compressor: str, prompt: str) -> dict[str, str]:
    """Up to 0.3 they were not stored. A search of that time left the naive guideline's layout as it was."""
    parts = SLOT.split(load(f"acon/{compressor}").partition("\n\n")[2])
    pattern = "".join(f"(?P<{part}>.*?)" if at % 2 else re.escape(part) for at, part in enumerate(parts))
    if not (found := re.search(pattern, prompt, re.DOTALL)):
        raise BadInput("it does not say what filled the guideline's slots, so play that run again")
    return found.groupdict()
