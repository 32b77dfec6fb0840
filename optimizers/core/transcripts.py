"""How episodes are written out for a model to read."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import dspy
from pydantic import BaseModel

from ...programs import Step
from ...programs.records import telling
from ...programs.runtime.digest import digest
from .candidates import Candidate
from .rollout import Rollout

SCENE_CHARS = 900  # of a step; a whole map would crowd out the other steps
LEAST_CHARS = 200  # of a value; rather than cut all below this, calls are left out
IMAGES = 4  # in one question

type Parts = list[tuple[str, str]]  # labels and texts

_images: WeakValueDictionary[str, dspy.Image] = WeakValueDictionary()  # by what stands for them in a text


def write_episode(
    rollout: Rollout, label: str, chars: int | None = None, fold: bool = False, from_end: bool = False
) -> str:
    """A heading and the steps. Past `chars`, the least telling are left out; `fold` leaves out repeated ones."""
    head = f"{label}: {'failed' if rollout.failed else f'score {rollout.score:.2f}'}"
    verdict = _verdict(rollout)
    if trajectory := rollout.trajectory:
        head += f', mission "{trajectory.mission}", {len(trajectory.steps)} steps{_written(verdict)}'
        head = head if chars is None else clip(head, chars // 2)
        steps = ["" if step.omitted else write_step(step) for step in trajectory.steps]
        rewards = [step.reward for step in trajectory.steps]
        paid = sum(map(bool, rewards[:-1]))  # a reward at the end alone is the score
        steps = [
            text and text + f"\n  reward: {reward:g}" * bool(paid and reward)
            for text, reward in zip(steps, rewards, strict=True)
        ]
    else:
        about, calls = [*_example(rollout), *verdict], _calls(rollout)
        each = chars and _fair_share([*about, *(part for _, parts in calls for part in parts)], chars - 40 * len(calls))
        head += _written(about, each and min(each, _fair_share(about, (chars or 0) * 3 // 4, least=20)))
        steps, rewards = [name + _written(parts, each, "  ") for name, parts in calls], [0.0] * len(calls)
    turns: dict[str | int, list[int]] = {}
    for index, step in enumerate(steps):
        if step:
            turns.setdefault(step if fold else index, []).append(index)
    lines = [
        f"{label}.S{first + 1} {steps[first]}" + (f"\n  [this step came {len(again) + 1} times]" if again else "")
        for first, *again in turns.values()
    ]
    if chars is not None:
        lines = (
            [clip("\n".join(lines[-3:]), chars)]
            if from_end and len("".join(lines)) > chars
            else _fit(lines, max(chars - len(head), chars // 4), [rewards[first] for first, *_ in turns.values()])
        )
    return "\n".join([head, *lines])


def illustrated(values: Mapping[str, Any]) -> dict[str, Any]:
    """A question's inputs, in which the first few images that its episodes name are put for the model to see."""
    shown: set[str] = set()

    def put(found: re.Match[str]) -> str:
        if len(shown) >= IMAGES or found[0] in shown or (image := _images.get(found[0])) is None:
            return found[0]
        shown.add(found[0])
        return f"{found[0]} {image.model_dump()}"

    return {name: re.sub(r"\[image \w{12}]", put, v) if isinstance(v, str) else v for name, v in values.items()}


def _example(rollout: Rollout) -> Parts:
    example, prediction = rollout.example, rollout.prediction
    parts = [(f"Input {name}", _text(value)) for name, value in example.inputs().items()]
    parts += [(f"Expected {name}", _text(value)) for name, value in example.labels().items()]
    if isinstance(prediction, dspy.Example):  # its history and reasoning are in the calls
        outputs = [(name, v) for name, v in prediction.items() if not isinstance(v, dspy.History | dspy.Reasoning)]
        return parts + [(f"Output {name}", _text(value)) for name, value in outputs]
    return parts + [("Output", _text(prediction))] * (prediction is not None)


def _verdict(rollout: Rollout) -> Parts:
    feedback = rollout.feedback or (rollout.trajectory.report if rollout.trajectory else "")
    advice = {name: text for name in rollout.prompts if (text := rollout.advice(name)) and text != feedback}
    return [("Feedback", feedback)] * bool(feedback) + [(f"Feedback on {name}", text) for name, text in advice.items()]


def _calls(rollout: Rollout) -> list[tuple[str, Parts]]:
    """Each call's heading and parts. What an earlier line has shown is not shown again."""
    calls, shown = [], {name: _text(value) for name, value in rollout.example.inputs().items()}
    seen: dict[str, int] = {}  # how long each predictor's history was at its last call
    for (name, inputs, outputs), kept, unparsed in rollout.attempts or [(call, True, None) for call in rollout.trace]:
        parts: Parts = []
        for field, value in inputs.items():
            if isinstance(value, dspy.History) and shown.get(field) != _text(value):
                parts += _news(value.messages[seen.get(name, 0) :], field)
                seen[name] = len(value.messages)
            elif shown.get(field) != (text := _text(value)):
                parts.append((f"in {field}", text))
                shown[field] = text
        parts += [(f"out {field}", _text(value)) for field, value in outputs.items()]
        shown |= {field: _text(value) for field, value in outputs.items()}
        parts += [("reply", unparsed)] if unparsed is not None else []
        fate = "its reply could not be parsed" if unparsed is not None else "set aside" if outputs else "failed"
        calls.append((name if kept else f"{name} [{fate}]", parts))
    return calls


def _news(messages: Sequence[Mapping[str, Any]], field: str) -> Parts:
    """Of a turn that used tools, their results. The rest of it was the previous call."""
    parts: Parts = []
    for message in messages:
        used = [v.tool_call_results for v in message.values() if isinstance(v, dspy.ToolCalls) and v.tool_call_results]
        results = [result for each in used for result in getattr(each, "tool_call_results", ())]
        parts += [(f"{r.name} returned", _text(r.value)) for r in results] or [(f"in {field}", _text(message))]
    return parts


def _text(value: Any) -> str:
    plain = _plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    match value:
        case dspy.Image():
            _images[name := f"[image {digest(value)[:12]}]"] = value
            return name
        case dspy.Audio() | dspy.File():
            return f"[{type(value).__name__.lower()} {digest(value)[:12]}]"
        case dspy.Tool():
            return f"{value.name}({', '.join(value.args or ())}): {value.desc}"
        case dspy.ToolCalls():
            return "; ".join(f"{call.name}({_text(call.args)})" for call in value.tool_calls)
        case dspy.Reasoning():
            return value.content
        case BaseModel():
            return _plain(dict(BaseModel.__iter__(value)))
        case dspy.Example() | Mapping():
            return {str(name): _plain(each) for name, each in dict(value).items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    return value


def _fair_share(parts: Parts, chars: int, least: int = LEAST_CHARS) -> int:
    """The length to which texts are cut so that all fit. Short ones stay whole, and leave their room to the others."""
    left = chars - sum(len(label) + 12 for label, _ in parts)
    for count, length in zip(range(len(parts), 0, -1), sorted(len(text) for _, text in parts), strict=True):
        if length * count > left:
            return max(least, left // count)
        left -= length
    return max(least, chars)


def _written(parts: Parts, chars: int | None = None, indent: str = "") -> str:
    """Later lines of a text are indented, so that none can pass for a heading."""
    lines = (
        f"\n{indent}{label}: " + clip(text.replace("\n", "\n    "), chars or 5 * len(text)) for label, text in parts
    )
    return "".join(lines)


def write_step(step: Step) -> str:
    flags = " [parse failed]" * step.parse_failed + " [blocked]" * step.blocked
    parts = {
        "mission": step.mission,
        "scene": clip(step.scene, SCENE_CHARS),
        "summary": step.summary,
        "plan": step.plan,
        "action": step.action + flags,
    }
    facts = "; ".join(f"{name}: {text}" for name, text in step.facts.items())
    return facts + "".join(f"\n  {name}: {'; '.join(text.splitlines())}" for name, text in parts.items() if text)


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
