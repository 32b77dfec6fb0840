"""How episodes are written out for a model to read."""

import json
from collections.abc import Sequence

from ...programs import Step
from ...programs.records import telling
from .candidates import Candidate
from .rollout import Rollout

SCENE_CHARS = 900  # of a step; a whole map would crowd out the other steps


def write_episode(
    rollout: Rollout, label: str, chars: int | None = None, fold: bool = False, from_end: bool = False
) -> str:
    """A heading and the steps. Past `chars`, the least telling are left out; `fold` leaves out repeated ones."""
    head = f"{label}: score {rollout.score:.2f}"
    if trajectory := rollout.trajectory:
        head += f', mission "{trajectory.mission}", {len(trajectory.steps)} steps'
        steps = ["" if step.omitted else write_step(step) for step in trajectory.steps]
        rewards = [step.reward for step in trajectory.steps]
        paid = sum(map(bool, rewards[:-1]))  # a reward at the end alone is the score
        steps = [
            text and text + f"\n  reward: {reward:g}" * bool(paid and reward)
            for text, reward in zip(steps, rewards, strict=True)
        ]
    else:
        rewards = [0.0] * len(rollout.trace)
        head += f", example {_json(rollout.example.toDict())}"
        steps = [
            f"{call.predictor}\n  in: {_json(call.inputs)}\n  out: {_json(call.outputs)}" for call in rollout.trace
        ]
    if feedback := rollout.feedback or (trajectory and trajectory.report):
        head += f"\nFeedback: {feedback}"
    turns: dict[str | int, list[int]] = {}
    for index, step in enumerate(steps):
        if step:
            turns.setdefault(step if fold else index, []).append(index)
    lines = [
        f"{label}.S{first + 1} {steps[first]}" + (f"\n  [this step came {len(again) + 1} times]" if again else "")
        for first, *again in turns.values()
    ]
    if chars is not None:
        head = clip(head, chars // 2)
        lines = (
            [clip("\n".join(lines[-3:]), chars)]
            if from_end and len("".join(lines)) > chars
            else _fit(lines, chars - len(head), [rewards[first] for first, *_ in turns.values()])
        )
    return "\n".join([head, *lines])


def write_step(step: Step) -> str:
    flags = " [parse failed]" * step.parse_failed + " [blocked]" * step.blocked
    parts = {
        "scene": clip(step.scene, SCENE_CHARS),
        "summary": step.summary,
        "plan": step.plan,
        "action": step.action + flags,
    }
    return step.pose + "".join(f"\n  {name}: {'; '.join(text.splitlines())}" for name, text in parts.items() if text)


def write_lineage(lineage: Sequence[Candidate], chars: int = 300) -> str:
    lines = []
    for candidate in lineage:
        changed = [line for line in candidate.diff.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]
        change = clip(candidate.notes.get("change") or " ".join(changed), chars)
        lines.append(f"- {', '.join(candidate.modules)}: {change} ({candidate.verdict}. {candidate.reason})")
    return "\n".join(lines) or "none"


def clip(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars // 2]} [...] {text[len(text) - chars // 2 :]}"


def _fit(lines: list[str], chars: int, rewards: Sequence[float]) -> list[str]:
    total, kept = 0, []
    for index in telling(rewards):
        total += len(lines[index]) + 1
        if total > chars and kept:
            break
        kept.append(index)
    fitted = [clip(lines[index], chars) for index in sorted(kept)]
    if len(kept) < len(lines):
        fitted.insert(
            sum(at == index for at, index in enumerate(sorted(kept))), f"[{len(lines) - len(kept)} steps left out]"
        )
    return fitted


def _json(values: object) -> str:
    return json.dumps(values, ensure_ascii=False, default=str)
