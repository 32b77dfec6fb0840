"""DSPy's own optimizers."""

from collections.abc import Mapping
from typing import Any

from ...optimizers import Rival
from ...optimizers.core.settings import Asking
from ..tasks import Task
from .method import Method, Plan

EPISODES_PER_QUESTION = 3  # GEPA's minibatch; the others ask less often


class Rivals(Method):
    schema, helpers, prompts_only, searches = Asking, ("analyzer",), True, True

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        return Rival(self.name, task.metric, proposer_lm=lms.get("analyzer"), **self.given, **more)

    def plan(self, task: Task) -> Plan:
        episodes = 0 if self.name == "fewshot" else int(self.settings.limits[1])
        return Plan(episodes, 0 if self.name == "bootstrap" else episodes // EPISODES_PER_QUESTION)
