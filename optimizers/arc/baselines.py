"""Searches for one configuration that serves all questions. They choose on validation examples, by ARC's reward."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import dspy

from ...envs.errors import BadInput
from ...metrics import shaped_reward
from ...programs.runtime.instructions import prompts_of
from ...programs.workflows import WORKFLOWS, Configuration, Workflow
from ...programs.workflows.configuration import HEADS, ROLES, ignored, stages
from ...programs.workflows.program import configured
from ..core.base import Optimizer, run_key
from ..core.result import UNMEASURED, Result
from ..core.rollouts import Metric, Rollouts
from ..core.selection import Board, select
from .atoms import built_in_atoms
from .settings import ArcSettings

Method = Literal["best-fixed", "grid", "greedy"]


class ConfigurationSearch(Optimizer[ArcSettings]):
    """`best-fixed` tries each workflow, `grid` also three budgets with and without tools, and `greedy` settles one
    head after another and then an atom for each role. Each plays as many examples as the budget allows."""

    def __init__(self, method: Method, metric: Metric, **settings: Any) -> None:
        super().__init__(metric, ArcSettings.checked(settings))
        self.method, self.budget = method, int(self.settings.limits[1])

    def trials(self, tools: int) -> int:
        """The most configurations that it plays. The budget must give each of them an example."""
        greedy = sum(len(_values(head, tools)) for head in HEADS) + sum(map(len, built_in_atoms()))
        count = greedy if self.method == "greedy" else len(self._listed(tools))
        if self.budget < count:
            raise BadInput(f"{self.method} needs {count} episodes or more, and has {self.budget}.")
        return count

    def compile(self, student: Workflow, *, trainset: Any = None, valset: list[dspy.Example]) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        settings, tools, start = self.settings, student.tools.bits, prompts_of(student)
        examples, chosen = valset[: self.budget // self.trials(tools)], Configuration()
        rollouts = Rollouts.under(settings, student, self.metric, examples, 32)
        board: Board[Configuration] = Board(examples, lambda each, e: rollouts.start(start, configured(e, each)))

        def rewards(some: Sequence[Configuration], places: range) -> list[list[float]]:
            return [
                [shaped_reward(r.score, r.prediction, each.atoms, settings.tool_bonus) for r in played]
                for each, played in zip(some, board.play(some, places), strict=True)
            ]

        def best(field: Sequence[Configuration]) -> Configuration:
            winner = select(rewards(field, board.places)[0], field, rewards, raced=False).winner
            return field[winner or 0]

        about = rollouts.describe(examples) | {"optimizer": self.method, "max_episodes": self.budget}
        key = run_key(rollouts, about, examples[0], free=())
        with self._searching(rollouts, about, key, episodes=self.trials(tools) * len(examples)):
            chosen = best(self._listed(tools))
            for head in list(HEADS)[1:] if self.method == "greedy" else ():
                if head not in ignored(chosen.workflow):
                    chosen = best([chosen, *(chosen._replace(**{head: value}) for value in _values(head, tools))])
            for role in stages(chosen.workflow) if self.method == "greedy" else ():
                sets = (
                    tuple((atom,) if at == role else chosen.atoms[at] for at in range(len(ROLES)))
                    for atom in built_in_atoms()[role]
                )
                chosen = best([chosen, *(chosen._replace(atoms=each) for each in sets)])
        compiled = student.deepcopy()
        compiled.configuration, compiled.policy = chosen, None
        return self._conclude(
            rollouts, compiled, Result(True, "The search chose it, and it was not confirmed.", gain=UNMEASURED)
        )

    def _listed(self, tools: int) -> list[Configuration]:
        if self.method != "grid":
            return [Configuration(workflow) for workflow in range(len(WORKFLOWS))]
        points = itertools.product(range(len(WORKFLOWS)), sorted({0, tools}), range(3))
        return [Configuration(workflow, bits, size, 0, size, size) for workflow, bits, size in points]


def _values(head: str, tools: int) -> list[int]:
    return [value for value in range(HEADS[head]) if not (head.endswith("tools") and value & ~tools)]
