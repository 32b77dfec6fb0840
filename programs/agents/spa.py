"""SPA: perception and action in separate calls."""

from collections.abc import Sequence
from typing import Any

import dspy

from ...prompts import default_prompt
from ..records import Step
from ..runtime.adapter import Block, Sentence
from .agent import Agent


class Describe(dspy.Signature):
    mission: str = dspy.InputField()
    scene: str = dspy.InputField()
    summary: str = Block("what matters for the mission")


class Act(dspy.Signature):
    history: dspy.History = dspy.InputField()
    mission: str = dspy.InputField()
    carrying: str = dspy.InputField()
    previous_action: str = dspy.InputField()
    current_plan: str = dspy.InputField()
    summary: str = dspy.InputField()
    plan: str = Sentence('one short sentence, or "No changes." to keep the current plan')
    action: str = dspy.OutputField(desc="one action")


class SPA(Agent):
    """A descriptor sums up the scene; an actor, which also sees its last `history` turns, plans and acts."""

    name = "spa"
    may_give_up = True
    forgets = True

    def __init__(self, prompts: str = "plain", *, history: int = 0, max_steps: int | None = None) -> None:
        super().__init__(history, max_steps)
        self.descriptor = dspy.Predict(Describe.with_instructions(default_prompt(prompts, "descriptor")))
        self.actor = dspy.Predict(Act.with_instructions(default_prompt(prompts, "actor")))

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        summary = self.descriptor(mission=mission, scene=seen.scene).summary

        def inputs(step: Step, index: int) -> dict[str, str]:
            before = past[index - 1] if index else None
            return {
                "mission": mission,
                "carrying": step.facts.get("carrying", "nothing"),
                "previous_action": before.action if before else "none",
                "current_plan": (before and before.plan) or "none",
                "summary": step.summary,
            }

        now = len(past)
        turns = [
            inputs(past[index], index) | {"plan": past[index].plan, "action": past[index].action}
            for index in range(max(now - self.window, 0), now)
        ]
        current = inputs(seen, now) | {"summary": summary}
        reply = self.actor(history=dspy.History(messages=turns), **current)
        plan = reply.plan
        if plan.strip(' ."*').lower() in ("", "no changes", "no change"):
            plan = past[-1].plan if past else ""
        return {"summary": summary, "plan": plan, "action": reply.action, "parse_failed": not summary}
