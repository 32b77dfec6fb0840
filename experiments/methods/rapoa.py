"""RAPOA, as a race or under the paper's protocol."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ...envs.extras import imported
from ...optimizers import RAPOA, Settings
from ...optimizers.core.settings import choice_name
from ...optimizers.rapoa.proposers.screening import LOOK
from ...optimizers.rapoa.race import EPISODES_PER_CYCLE, race_width
from ...optimizers.rapoa.settings import PAPER_ONLY, RACE_ONLY
from ..tasks import Task
from .method import PROMPT_CHARS, Method, Plan

PAPER_STEP_CHARS = 350
RACE_EPISODES_PER_CYCLE = 20  # when only cycles limit a race; a cautious figure


class RapoaSettings(Settings, frozen=True):
    proposer: str | Callable[..., Any] | None = None  # my_module:function, or in the library the function


class Rapoa(Method):
    schema, helpers, prompts_only, searches = RapoaSettings, ("analyzer", "mutator"), True, True
    settings: RapoaSettings

    @classmethod
    def takes(cls, values: Mapping[str, Any]) -> set[str]:
        return super().takes(values) - {*(RACE_ONLY if choice_name(values.get("protocol")) == "paper" else PAPER_ONLY)}

    @property
    def examples(self) -> int:
        """The paper's protocol has a fresh bag in every cycle."""
        settings, (cycles, episodes) = self.settings, self.settings.limits
        return int(min(cycles * settings.bag_size, episodes)) + settings.pool_size if self._paper else 0

    @property
    def least_episodes(self) -> int:
        return 2 * (self.settings.bag_size + self.settings.pool_size) if self._paper else 8

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        settings = self.given
        if isinstance(self.settings.proposer, str):
            settings["proposer"] = imported(self.settings.proposer)
        return RAPOA(task.metric, analyzer_lm=lms.get("analyzer"), mutator_lm=lms.get("mutator"), **settings, **more)

    def plan(self, task: Task) -> Plan:
        settings, (cycles, episodes) = self.settings, self.settings.limits
        if self._paper:  # three candidates a cycle, each through both stages
            played = min(episodes, cycles * (4 * settings.bag_size + 3 * settings.pool_size) + settings.pool_size)
            cycles = math.ceil(min(cycles, episodes / settings.bag_size))
            return Plan(int(played), cycles, 3 * cycles, settings.bag_size)
        played = min(episodes, cycles * RACE_EPISODES_PER_CYCLE + 4 * race_width(settings))
        questions = math.ceil(min(cycles, episodes / EPISODES_PER_CYCLE))
        screened = 2 * LOOK * (questions + 2) * bool(task.env and settings.short_looks)
        return Plan(int(played), questions, questions, race_width(settings), screened, settings.max_growth // 4)

    def question_chars(self, task: Task) -> int:
        if self._paper and not self.settings.evidence_chars:
            return PROMPT_CHARS + self.settings.analyzed * task.episode().steps * PAPER_STEP_CHARS
        return super().question_chars(task)

    @property
    def _paper(self) -> bool:
        return self.settings.protocol == "paper"
