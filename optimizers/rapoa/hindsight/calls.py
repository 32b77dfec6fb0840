"""The calls that would have made an agent take a lesson's step. They are found by a dry run, with no model."""

import re
from typing import Any

import dspy

from ....programs import Agent, Step
from ....programs.runtime.instructions import Demo
from ...core.transcripts import clip
from .lessons import Lesson

MARK = re.compile("\ue000(\\d+)\ue001")
SUMMARY_CHARS = 240


class Marking(dspy.Adapter):
    """Answers each output field with a mark, which shows where the agent then uses it."""

    def __init__(self, action: str) -> None:
        super().__init__()
        self.action, self.marks = action, 0

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Any]]:
        first, self.marks = self.marks, self.marks + len(signature.output_fields)
        numbered = enumerate(signature.output_fields, first)
        return [{name: self.action if name == "action" else f"\ue000{number}\ue001" for number, name in numbered}]


def calls_for(program: dspy.Module, lesson: Lesson) -> dict[str, Demo]:
    """For each predictor, its inputs and those outputs that hindsight can tell. The one that answers comes last."""
    if not (lesson.moment and isinstance(program, Agent)):
        return dict(lesson.calls)
    moment, trace = lesson.moment, []
    past = [*moment.past[:-1], *(_explained(step, step.action) for step in moment.past[-1:])]
    ideal = _explained(moment.step, lesson.answer)
    try:
        with dspy.context(adapter=Marking(lesson.answer), trace=trace):
            decision = program.decide(moment.mission, Step(scene=ideal.scene, facts=ideal.facts, action=""), past)
    except Exception:  # it computes with a reply, and a mark is no number
        return {}
    known = {
        found[0]: getattr(ideal, part)
        for part in ("plan", "summary", "action")
        if (found := MARK.search(str(decision.get(part))))
    }
    names, calls = {id(predictor): name for name, predictor in program.named_predictors()}, {}
    for predictor, inputs, outputs in trace:
        values = {
            name: MARK.sub(lambda mark: known.get(mark[0], mark[0]), value) if isinstance(value, str) else value
            for name, value in (inputs | outputs.toDict()).items()
            if not isinstance(value, dspy.History)
        }
        demo = {name: value for name, value in values.items() if "ue000" not in ascii(value)}
        if id(predictor) in names and demo.keys() & inputs.keys() and demo.keys() & set(outputs.keys()):
            calls[names[id(predictor)]] = demo
    return calls


def _explained(step: Step, action: str) -> Step:
    summary = step.summary or clip(" ".join(step.scene.split()), SUMMARY_CHARS)
    reason = re.sub(r"\.(?= |$)", ",", clip(summary, SUMMARY_CHARS // 2)).rstrip(",").replace(".", "")
    return step.model_copy(update={"summary": summary, "plan": f"{reason}, so {action}.", "action": action})
