"""ACON: learns the guidelines of an agent's compressors, first for success and then for brevity."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import dspy

from ...envs.errors import BadInput
from ...programs.compression.guidelines import check
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import catchable
from ...programs.runtime.instructions import prompts_of, with_prompts
from ..core.base import Optimizer, run_key
from ..core.caps import MOST
from ..core.confirmation import confirm, hold_out
from ..core.result import Result
from ..core.rollouts import Metric, Rollouts
from ..core.selection import FEWEST
from ..core.settings import own_fields
from .hindsight import Attempt, task_of
from .proposing import Reflection
from .search import Search, is_better, record, valuing, wins
from .settings import UNSEEN, AconOptions, AconSettings


class ACON(Optimizer[AconSettings]):
    """Compiles an agent from `rapoa.programs.compressed`. `settings` are the fields of `AconSettings`.

    `reflection_lm` is the analyzer and the mutator at once. `recorded` are episodes of earlier runs to learn from.
    `cycles` counts rounds, and is 1 by default. An episode passes if it is won.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        reflection_lm: dspy.BaseLM | None = None,
        analyzer_lm: dspy.BaseLM | None = None,
        mutator_lm: dspy.BaseLM | None = None,
        recorded: Sequence[Attempt] = (),
        **settings: Unpack[AconOptions],
    ) -> None:
        super().__init__(metric, AconSettings.checked(settings))
        self.lms = {"analyzer": analyzer_lm or reflection_lm, "mutator": mutator_lm or reflection_lm or analyzer_lm}
        self.recorded = recorded

    @catchable()
    def compile(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, student: Any, *, trainset: list[dspy.Example], valset: list[dspy.Example] | None = None
    ) -> Any:
        """A copy of the student, which is changed only if the `valset`, or a part of the `trainset`, confirms that."""
        settings, compression = self.settings, getattr(student, "compression", None)
        if not (compression and compression.compressors):
            raise BadInput("ACON learns guidelines, so the agent needs history or observation compression, or both.")
        for name in compression.compressors:
            check(name, prompts_of(student)[name])
        if set(map(task_of, trainset)) & set(map(task_of, valset or ())):
            raise BadInput("The valset shares examples with the trainset. Keep them apart, or give no valset.")
        rollouts = Rollouts.under(settings, student, self.metric, trainset, 32)
        examples, unseen = self._split(trainset, valset or (), settings.per_task(len(compression.compressors)))
        held = set(map(task_of, unseen))
        recorded = [each for each in self.recorded if each.task not in held]
        lms = {role: lm or dspy.settings.lm for role, lm in self.lms.items()}
        reflection = Reflection(settings, lms)
        about = rollouts.describe(examples, lms) | {"optimizer": "acon"}
        about |= settings.model_dump(include=own_fields(AconSettings) | {"seed", "max_episodes"})
        about |= {"recorded": digest([(each.task, each.won, each.calls) for each in recorded])} if recorded else {}
        planned = min(
            rollouts.budget, len(examples) * settings.per_task(len(compression.compressors)) + 2 * len(unseen)
        )

        self.lineage, result, best = [], Result(False, ""), None
        with self._searching(rollouts, about, run_key(rollouts, about, examples[0]), lms.values(), planned):
            search = Search(rollouts, settings, reflection, self.lineage, recorded, 2 * len(unseen))
            search.run(examples)
            result, best = self._confirm(search, unseen), search.incumbent
        compiled = with_prompts(student, *best) if best and result.improved else student.deepcopy()
        return self._conclude(rollouts, compiled, result)

    def _split(
        self, trainset: Sequence[dspy.Example], valset: Sequence[dspy.Example], per_task: int
    ) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """The tasks to search on and those to confirm on, as many as the episodes allow."""
        settings, budget = self.settings, self.settings.limits[1]
        if len(trainset) < 2 or budget < 2 * per_task:
            raise BadInput(f"ACON needs 2 training examples and {2 * per_task} episodes, or more.")
        spare = max(MOST * budget, budget - settings.tasks * per_task)
        most = int(max(0, min(UNSEEN, spare / 2, (budget - min(FEWEST, settings.tasks) * per_task) / 2)))
        examples, unseen = hold_out(trainset, valset, most, settings.seed)
        known = {each.task for each in self.recorded}  # these need no second episode without compression
        examples.sort(key=lambda example: task_of(example) not in known)
        return examples[: int(min(settings.tasks, (budget - 2 * len(unseen)) / per_task))], unseen

    def _confirm(self, search: Search, unseen: Sequence[dspy.Example]) -> Result:
        kept = [each for each in self.lineage if each.verdict == "accepted"]
        if not kept:
            return Result(False, f"Nothing was kept: {search.obstacle}")
        if not unseen:
            return Result(False, "Nothing was kept: no example was left to confirm on, so give more, or more episodes.")
        weight = self.settings.cost_weight if "co" in self.settings.steps else 0
        start, best = partial(search.play, search.start), partial(search.play, search.incumbent)
        found = confirm(search.rollouts, start, best, unseen, value=valuing(weight, search.first))
        if not found.differences:
            return found.concluded()
        passes, before = wins(found.result), wins(found.start)
        found.passed &= passes >= before and is_better(found.result, found.start)
        shown = record(found.result, found.start, "unseen tasks")
        if found.passed:
            origins = tuple(f"{each.notes['module']} ({each.notes['kind']}): {each.notes['change']}" for each in kept)
            return replace(found.concluded(), reason=f"The result {shown}.", origins=origins)
        more = "more examples" if found.exhausted else "a larger budget"
        advice = (
            f"which luck could explain; {more} would tell" if passes > before else "so try a stronger reflection_lm"
        )
        return replace(found.concluded(), reason=f"Nothing was kept: the best candidate {shown}, {advice}.")
