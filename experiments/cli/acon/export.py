"""`rapoa acon export`: the teacher's calls in the tasks that it passed, as training rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....envs.errors import BadInput
from ....external.files import read_record, replacing
from ...display.terminal import Result, plain
from .outputs import FILES, FORMAT

ROW_FORMAT = 1


def export(flags: dict[str, Any]) -> Result:
    runs = [Path(name).expanduser() for name in flags["runs"]]
    tasks = [task for run in runs for task in _tasks(run)]
    verdicts = {task: _verdict(task) for task in tasks}
    if missing := [task for task, verdict in verdicts.items() if verdict is None]:
        raise BadInput(
            f"{len(missing)} of {len(tasks)} tasks have no evaluation, such as {missing[0]}. Nothing is exported, "
            "since they cannot be taken as passed. Run `rapoa acon run` again with the same --out."
        )
    if not (passed := {task: verdict for task, verdict in verdicts.items() if verdict and verdict["success"]}):
        raise BadInput(f"The teacher passed none of its {len(tasks)} tasks, so there is nothing to learn from.")
    out, data = Path(flags.get("out") or runs[0]).expanduser(), {"tasks": len(tasks), "passed": len(passed)}
    out.mkdir(parents=True, exist_ok=True)
    parts: list[Any] = [plain(f"The teacher passed {len(passed)} of {len(tasks)} tasks.")]
    for role, rows_of in (("compressor", _compressor_rows), ("agent", _agent_rows)):
        with replacing(path := out / f"{role}.jsonl") as unfinished, unfinished.open("w") as file:
            count = 0
            for task, verdict in passed.items():
                about = {"format": ROW_FORMAT, "task": f"{verdict.get('env')} {verdict.get('task', task.name)}"}
                for messages, targets in rows_of(task):
                    print(json.dumps({"messages": messages, "metadata": about | {"targets": targets}}), file=file)
                    count += 1
        data |= {role: {"file": str(path), "rows": count}}
        parts.append(plain(f"{path}: {count} rows"))
    return Result(data, parts)


def _tasks(run: Path) -> list[Path]:
    """Of an optimization, its result's. Those that the summary lists count even if their folders are gone."""
    for folder in (run, *(run / "episodes" / label for label in ("agent", "result", "start"))):
        if found := {path for path in folder.glob("task_*") if path.is_dir()}:
            if (summary := folder / "experiment_summary.json").exists():
                found |= {folder / name for name in read_record(summary, FORMAT, "tasks")["tasks"]}
            return sorted(found)
    raise BadInput(f"{run} holds no evaluated episodes. Give the --out folder of `rapoa acon run`.")


def _verdict(task: Path) -> dict[str, Any] | None:
    if not (task / "results.json").exists():
        return None
    verdict = read_record(task / "results.json", FORMAT)
    return verdict if isinstance(verdict.get("success"), bool) else None


def _compressor_rows(task: Path) -> Iterator[tuple[Any, list[int]]]:
    for file in filter(Path.exists, (task / name for name in FILES.values())):
        for event in json.loads(file.read_bytes()):
            parts = zip(
                ("system", "user", "assistant"), (event["system"], event["prompt"], event["reply"]), strict=True
            )
            yield [{"role": role, "content": text} for role, text in parts], [2]


def _agent_rows(task: Path) -> Iterator[tuple[Any, list[int]]]:
    """A reply that was copied into a later segment is not a target there."""
    segments, alignment = (
        json.loads((task / name).read_bytes()) for name in ("llm_history.json", "step_alignment.json")
    )
    for index, messages in enumerate(segments):
        yield messages, [at for segment, at in alignment if segment == index]
