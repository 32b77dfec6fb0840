"""ARC, and the searches for one configuration that it is compared with."""

from collections.abc import Mapping
from typing import Any

from ...envs.errors import BadInput
from ...optimizers import ARC
from ...optimizers.arc.baselines import ConfigurationSearch
from ...optimizers.arc.settings import ArcSettings
from ...programs.workflows.program import policy_type
from ..tasks import Task
from .method import Method, Plan


class Arc(Method):
    schema, helpers, searches = ArcSettings, ("atoms",), True

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        _tools_of(task, self.name)
        policy_type()
        return ARC(task.metric, atom_lm=lms.get("atoms"), **self.given, **more)

    def plan(self, task: Task) -> Plan:
        return Plan(int(self.settings.limits[1]), at_once=self.settings.batch_size)

    def figures(self, optimizer: Any) -> dict[str, Any]:
        return {"curve": optimizer.curve}


class Configurations(Method):
    schema, searches = ArcSettings, True

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        name: Any = self.name
        search = ConfigurationSearch(name, task.metric, **self.given, **more)
        search.trials(_tools_of(task, name))
        return search

    def plan(self, task: Task) -> Plan:
        return Plan(int(self.settings.limits[1]))


def _tools_of(task: Task, optimizer: str) -> int:
    if (bits := getattr(getattr(task.program, "tools", None), "bits", None)) is None:
        raise BadInput(f"{optimizer} configures workflows. Give it a --dataset of questions, without a program.")
    return bits
