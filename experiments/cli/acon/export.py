"""`rapoa acon export`: the teacher's calls in the tasks that it passed, as training rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....envs.errors import BadInput
from ....external.files import replacing
from ...display.terminal import Output, plain
from .outputs import FILES
from .recorded import listed, tasks_in, verdict_of

ROW_FORMAT = 1
ENOUGH_TASKS = 100  # to distil from


def export(flags: dict[str, Any]) -> Output:
    runs = [Path(name).expanduser() for name in flags["runs"]]
    tasks = [task for run in runs for task in tasks_in(run)]
    verdicts = {task: verdict_of(task) for task in tasks}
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
    if len(passed) < ENOUGH_TASKS:
        parts.append(plain(f"A student needs about {ENOUGH_TASKS} or more, which `rapoa acon teach` plays.", "yellow"))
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
    return Output(data, parts)


def _compressor_rows(task: Path) -> Iterator[tuple[Any, list[int]]]:
    """A row has the guideline's demonstrations, since the student will be shown them too."""
    for file in filter(Path.exists, (task / name for name in FILES.values())):
        with listed(file) as events:
            for event in events:
                messages = [{"role": "system", "content": event["system"]}, *event.get("demonstrations", ())]
                messages += [
                    {"role": "user", "content": event["prompt"]},
                    {"role": "assistant", "content": event["reply"]},
                ]
                yield messages, [len(messages) - 1]


def _agent_rows(task: Path) -> Iterator[tuple[Any, list[int]]]:
    """A reply that was copied into a later segment is not a target there."""
    with listed(task / "llm_history.json") as segments, listed(task / "step_alignment.json") as alignment:
        for index, messages in enumerate(segments):
            yield messages, [at for segment, at in alignment if segment == index]
