"""RobustCoT: the paper's baseline, with one call a step."""

from collections.abc import Sequence
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...prompts import default_prompt
from ..records import Step
from ..runtime.adapter import MarkerAdapter
from .agent import Agent


class Play(dspy.Signature):
    history: dspy.History = dspy.InputField()
    mission: str = dspy.InputField()
    latest_reasoning: str = dspy.InputField()
    scene: str = dspy.InputField()
    reasoning: str = dspy.OutputField(desc="your reasoning")
    action: str = dspy.OutputField(desc="one action")


class RobustCoT(Agent):
    """Sees its last `history` scenes (the present one included), its actions between them and its latest reasoning."""

    name = "robust-cot"
    adapter = MarkerAdapter
    forgets = True

    def __init__(self, prompts: str = "plain", *, history: int = 16, max_steps: int | None = None) -> None:
        if history == 0:
            raise BadInput("RobustCoT's history counts the present scene, so it must be 1 or more.")
        super().__init__(history, max_steps)
        self.player = dspy.Predict(Play.with_instructions(default_prompt(prompts, "player")))

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        turns = [{"scene": step.scene, "action": step.action} for step in past[max(len(past) - self.window + 1, 0) :]]
        reply = self.player(
            history=dspy.History(messages=turns),
            mission=mission,
            latest_reasoning=(past and past[-1].plan) or "none",
            scene=seen.scene,
        )
        return {"plan": reply.reasoning, "action": reply.action}
