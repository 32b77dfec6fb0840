"""Writes each evaluated episode of a compressed agent as the files that ACON's own tools know."""

import json
from pathlib import Path
from typing import Any

from ....envs.registry import constants
from ....external.files import replacing, write_record
from ....metrics import context_figures
from ....optimizers import Rollout
from ....optimizers.core.events import Event, Finished, Played, Started
from ....programs import Trajectory
from ....programs.compression.context import Compression
from ....programs.compression.exchanges import Messages, conversations
from ....programs.compression.guidelines import COMPRESSORS

FORMAT = 1  # of results.json and experiment_summary.json
FILES = {"history_compressor": "history_optimizer_history.json", "observation_compressor": "obs_optimizer_history.json"}


class Outputs:
    """Each evaluation gets a folder: `episodes/agent`, or `episodes/start` and `episodes/result`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._into = folder, None
        self._tasks: list[str] = []
        self._compression: Compression | None = None

    def hear(self, event: Event) -> None:
        match event:
            case Started():
                self._into = self._folder / "episodes" / event.label if event.kind == "evaluate" else None
                self._compression = getattr(event.program, "compression", None)
                self._passes, self._tasks = len(event.settings.get("inference_seeds", ())), []
            case Played(rollout) if self._into and rollout.trajectory:
                self._write(self._into, rollout, rollout.trajectory)
            case Finished(prompts, figures) if not self._into:
                for name in COMPRESSORS.keys() & prompts.keys():
                    with replacing(self._folder / f"{name}.txt") as file:
                        file.write_text(prompts[name] + "\n", encoding="utf-8", errors="replace")
            case Finished(_, figures) if self._into:
                write_record(self._into / "experiment_summary.json", FORMAT, {**figures, "tasks": sorted(self._tasks)})

    def _write(self, into: Path, rollout: Rollout, trajectory: Trajectory) -> None:
        ids = getattr(constants(trajectory.env), "ids", None)
        task = str(ids[trajectory.seed] if ids else trajectory.seed)
        name = f"task_{task}" + f"-{rollout.inference_seed}" * (self._passes > 1)
        steps = trajectory.steps
        scenes = [*(step.scene for step in steps[1:]), None]
        files = _calls(trajectory, self._compression) | {
            "env_history.json": [
                {"step": at, "action": step.action, "output": scene, "reward": step.reward, "done": scene is None}
                for at, (step, scene) in enumerate(zip(steps, scenes, strict=True), 1)
            ]
        }
        if ids:
            files["appworld_trajectory.json"] = [
                {"task_id": task, "instruction": trajectory.mission},
                *files["env_history.json"],
            ]
        (into / name).mkdir(parents=True, exist_ok=True)
        for file_name, content in files.items():
            with replacing(into / name / file_name) as file:
                file.write_text(json.dumps(content, indent=1))
        result = {"task": task, "env": trajectory.env, "success": rollout.won, "return": rollout.score}
        result |= {"termination": trajectory.ending, "report": trajectory.report} | context_figures(trajectory)
        write_record(into / name / "results.json", FORMAT, result)
        self._tasks.append(name)


def _calls(trajectory: Trajectory, compression: Compression | None) -> dict[str, list[Any]]:
    """A call that only adds to its role's last one belongs to the same segment."""
    segments: list[list[dict[str, str]]] = []
    alignment, latest = [], {}
    events: dict[str, list[Any]] = {}
    compressions = iter(compression.calls(trajectory) if compression else ())
    for step, call, messages in conversations(trajectory.steps):
        if not call.by_agent:
            event = {"step": step + 1, "system": messages[0][1], "prompt": messages[-2][1], "reply": messages[-1][1]}
            event |= {"demonstrations": _as_data(messages[1:-2]), "slots": next(compressions).inputs}
            events.setdefault(FILES[call.role], []).append(event)
            continue
        if call.role not in latest or call.kept < len(segments[latest[call.role]]):
            latest[call.role] = len(segments)
            segments.append([])
        segments[latest[call.role]] = _as_data(messages)
        alignment.append([latest[call.role], len(messages) - 1])
    return {"llm_history.json": segments, "step_alignment.json": alignment, **events}


def _as_data(messages: Messages) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in messages]
