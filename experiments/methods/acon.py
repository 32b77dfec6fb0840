"""ACON, which learns the guidelines of an agent's compressors."""

from collections.abc import Mapping
from typing import Any

from ...optimizers import ACON
from ...optimizers.acon.settings import AconSettings
from ..tasks import Task
from .method import Method, Plan


class Acon(Method):
    schema, helpers, searches = AconSettings, ("analyzer", "mutator"), True
    settings: AconSettings

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        return ACON(task.metric, analyzer_lm=lms.get("analyzer"), mutator_lm=lms.get("mutator"), **self.given, **more)

    def plan(self, task: Task) -> Plan:
        settings, compression = self.settings, getattr(task.program, "compression", None)
        compressors = len(compression.compressors) if compression else 0
        steps = int(settings.limits[0]) * compressors * len(settings.steps)
        analyses = max(1, settings.candidates // 2) * settings.analyses
        rewrites = settings.candidates + (settings.candidates + 3) * settings.screened
        return Plan(settings.planned(compressors), steps * analyses, steps * rewrites)
