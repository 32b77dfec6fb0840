"""Searches for one configuration that serves all questions. They choose by the score, less the tokens' price."""

import itertools
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, Unpack

from ...envs.errors import BadInput
from ...metrics.shaping import priced_reward
from ...programs.runtime.instructions import prompts_of
from ...programs.workflows import WORKFLOWS, Configuration, Workflow
from ...programs.workflows.configuration import HEADS, ignored, stages
from ...programs.workflows.program import configured
from ..core.base import Optimizer, run_key
from ..core.caps import Reserve
from ..core.events import Best, emit
from ..core.result import Result
from ..core.rollouts import Metric, Rollouts
from ..core.selection import FEWEST, Paired, select
from .atoms import listed_atoms
from .ending import UNFINISHED, Examples, confirmed, kept_back, parted
from .settings import ArcOptions, ArcSettings

Method = Literal["best-fixed", "grid", "greedy"]
EPISODES = 2000


class ConfigurationSearch(Optimizer[ArcSettings]):
    """`best-fixed` tries each workflow, `grid` also three budgets with and without tools, and `greedy` settles one
    head after another and then an atom for each role. Each plays as many examples as the budget allows."""

    def __init__(self, method: Method, metric: Metric, **settings: Unpack[ArcOptions]) -> None:
        super().__init__(metric, ArcSettings.checked(settings))
        self.method, self.budget = method, self.settings.max_episodes or EPISODES
        self._atoms = listed_atoms(self.settings.atoms)

    def trials(self, tools: int) -> int:
        """The most configurations that it plays. The budget must give each of them an example."""
        greedy = sum(len(_values(head, tools)) for head in HEADS) + sum(map(len, self._atoms))
        count = greedy if self.method == "greedy" else len(self._listed(tools))
        if self.budget < count:
            raise BadInput(f"{self.method} needs {count} episodes or more, and has {self.budget}.")
        return count

    def compile(self, student: Workflow, *, trainset: Examples | None = None, valset: Examples | None = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """It chooses on `trainset` and confirms on `valset`. Given only one, it confirms on a quarter of that."""
        train, held = parted(student, trainset, valset, self.settings.seed)
        student.tools.check()
        trials, kept = self.trials(student.tools.bits), kept_back(self.budget, held)
        examples = train[: max(1, (self.budget - kept) // (trials + 1))]  # the start plays too
        rollouts = Rollouts.under(self.settings, student, self.metric, examples, 32)
        about = rollouts.describe(examples) | {"optimizer": self.method, "max_episodes": self.budget}
        key = run_key(rollouts, about, examples[0], self.settings.token_price, self._atoms, free=())
        found, result = student.deepcopy(), UNFINISHED
        with self._searching(rollouts, about, key, episodes=min(self.budget, (trials + 1) * len(examples) + kept)):
            if len(examples) >= FEWEST:
                self._search(rollouts, found, examples, kept)
                result = confirmed(rollouts, student, found, held, self.settings)
            else:
                need = f"each of {trials} configurations must play {FEWEST} questions"
                result = Result(False, f"Nothing was kept: {need}, so give more questions or a larger budget.")
        return self._conclude(rollouts, found if result.improved else student.deepcopy(), result)

    def _search(self, rollouts: Rollouts, found: Workflow, examples: Examples, kept: int) -> None:
        """Leaves the best configuration in `found`."""
        prompts, tools, reserve = prompts_of(found), found.tools.bits, Reserve(rollouts, self._key)
        paired = Paired[Configuration](examples, lambda each, e: rollouts.start(prompts, configured(e, each)))

        def rewards(some: Sequence[Configuration], places: range) -> list[list[float]]:
            price = self.settings.token_price
            return [[priced_reward(r.score, r.prediction, price) for r in row] for row in paired.play(some, places)]

        def settle(field: Sequence[Configuration]) -> Configuration:
            places = range(0)  # under a cap, as many as leave enough to confirm
            while len(places) < len(examples) and not reserve.reached(kept + FEWEST * len(field)):
                paired.play([found.configuration, *field], places := paired.places[: len(places) + FEWEST])
            winner = select(rewards([found.configuration], places)[0], field, rewards, raced=False).winner
            found.configuration, found.policy = found.configuration if winner is None else field[winner], None
            if winner is not None:
                score = fmean(each.score for each in paired.play([field[winner]], places)[0])
                emit(Best(prompts, score, found.deepcopy()))
            return found.configuration

        chosen = settle(self._listed(tools))
        if self.method != "greedy":
            return
        for head in list(HEADS)[1:]:
            if head not in ignored(chosen.workflow):
                chosen = settle([chosen._replace(**{head: value}) for value in _values(head, tools)])
        for role in stages(chosen.workflow):
            sets = ((*chosen.atoms[:role], (atom,), *chosen.atoms[role + 1 :]) for atom in self._atoms[role])
            chosen = settle([chosen._replace(atoms=each) for each in sets])

    def _listed(self, tools: int) -> list[Configuration]:
        if self.method != "grid":
            return [Configuration(workflow) for workflow in range(len(WORKFLOWS))]
        points = itertools.product(range(len(WORKFLOWS)), sorted({0, tools}), range(3))
        return [Configuration(workflow, bits, size, 0, size, size) for workflow, bits, size in points]


def _values(head: str, tools: int) -> list[int]:
    return [value for value in range(HEADS[head]) if not (head.endswith("tools") and value & ~tools)]
