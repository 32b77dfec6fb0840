"""The teleprompter."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...programs import Usage
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import Prompts, prompts_of, with_prompts
from ..core.base import Optimizer, run_key
from ..core.candidates import Candidate
from ..core.events import CycleBegan, emit
from ..core.result import UNMEASURED, Result
from ..core.rollouts import Metric, Rollouts
from ..core.settings import ADJUSTABLE
from .coach import Coach
from .evidence import Evidence
from .paper import Paper
from .protocol import Protocol
from .race import Race, race_width
from .reflection import Reflection
from .settings import Settings

Proposer = Callable[[Prompts, Evidence, Sequence[Candidate]], Iterable[Mapping[str, str]]]
SHORTEST = 50  # characters; no edit may cut a prompt down to fewer


class RAPOA(Optimizer[Settings]):
    """Lets a program play, reads what happened, edits its prompts and keeps the edits that raise the metric.

    `settings` are the fields of `Settings`: `protocol`, `threshold`, `cycles`, `max_episodes`, `seed`, `num_threads`
    and more.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        proposer: Proposer | None = None,
        analyzer_lm: dspy.BaseLM | None = None,
        mutator_lm: dspy.BaseLM | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(metric, Settings.checked(settings))
        self.proposer, self.lms = proposer, {"analyzer": analyzer_lm, "mutator": mutator_lm}

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: list[dspy.Example],
        teacher: dspy.Module | None = None,
        valset: list[dspy.Example] | None = None,
        **kwargs: Any,
    ) -> Any:
        """A copy of the student with better prompts. A `valset` is the paper's pool T, or confirms the race."""
        if teacher is not None or kwargs:
            raise BadInput(f"RAPOA.compile takes no {next(iter(kwargs), 'teacher')}.")
        threads = 20 if self.settings.protocol == "paper" else 2 * race_width(self.settings)
        rollouts = Rollouts.under(self.settings, student, self.metric, trainset, threads)
        protocol, propose = self._begin(rollouts, list(trainset), list(valset or ()))
        about = rollouts.describe(trainset, self._helpers) | self.settings.model_dump()
        about["proposer"] = getattr(propose, "__name__", type(propose).__name__)
        key = run_key(rollouts, about, trainset[0], len(valset or ()), free=(*ADJUSTABLE, "examples"))
        with self._searching(rollouts, about, key, self._helpers.values()):
            for cycle in itertools.takewhile(lambda n: n <= self.settings.limits[0], itertools.count(1)):
                evidence = protocol.play(cycle)
                if evidence is None:
                    break
                emit(CycleBegan(cycle))
                lineage = [copy.copy(candidate) for candidate in protocol.lineage[-protocol.memory :]]
                protocol.gate(self._candidates(propose, protocol.incumbent, evidence, lineage, rollouts))
            protocol.finish()
        return self._conclude(
            rollouts,
            with_prompts(student, protocol.incumbent),
            Result(True, "The search chose it, and it was not confirmed.", gain=UNMEASURED),
            protocol.figures,
        )

    @property
    def _helpers(self) -> dict[str, Any]:
        return {} if self.proposer else {role: lm or dspy.settings.lm for role, lm in self.lms.items()}

    def _begin(
        self, rollouts: Rollouts, trainset: list[dspy.Example], valset: list[dspy.Example]
    ) -> tuple[Protocol, Proposer]:
        """Check everything that can be checked for free."""
        settings, start = self.settings, prompts_of(rollouts.program)
        if not start:
            raise BadInput("The program has no predictor, and so no prompt to improve.")
        spelled = {name.lower(): name for name in (*start, "both", "random")}
        if settings.modules not in start and (modules := spelled.get(settings.modules.strip().lower())):
            settings = self.settings = settings.model_copy(update={"modules": modules})
        if settings.modules not in ("both", "random", *start):
            raise BadInput(f"modules must be both, random or one of {', '.join(start)}, not {settings.modules!r}.")
        seen = {digest(example.inputs().toDict()) for example in trainset}
        if any(digest(example.inputs().toDict()) in seen for example in valset):
            raise BadInput("The valset shares examples with the trainset. Keep them apart, or give no valset.")
        paper = settings.protocol == "paper"
        protocol = (Paper if paper else Race)(rollouts, settings, trainset, valset)
        protocol.reentrant, self.lineage = self.proposer is None, protocol.lineage
        if self.proposer:
            return protocol, self.proposer
        return protocol, Reflection(settings, self.lms) if paper else Coach(rollouts, settings, self.lms)

    def _candidates(
        self, propose: Proposer, parent: Prompts, evidence: Evidence, lineage: Sequence[Candidate], rollouts: Rollouts
    ) -> Iterator[Candidate]:
        """Draw from the proposer one at a time, with its model calls counted and journalled."""
        scope = rollouts.scope("propose", self.settings.seed, evidence.cycle, parent)
        with rollouts.within(scope):
            proposals = iter(propose(dict(parent), evidence, lineage))
        while True:
            with rollouts.within(scope):
                changes = next(proposals, None)
            if changes is None:
                return
            if unknown := changes.keys() - parent.keys():
                raise BadInput(f"The proposer changed {min(unknown)!r}; the program has only {', '.join(parent)}.")
            prompts = parent | {name: inspect.cleandoc(text) for name, text in changes.items()}  # as DSPy stores them
            candidate = Candidate(evidence.cycle, parent, prompts, getattr(changes, "notes", {}), scope.usage)
            scope.usage = Usage()
            if flaw := getattr(changes, "flaw", "") or _flaw(candidate, evidence.modules):
                candidate.verdict, candidate.reason = "refused", flaw
            yield candidate


def _flaw(candidate: Candidate, editable: Sequence[str]) -> str:
    for name in candidate.modules:
        if name not in editable:
            return f"It changes the {name}, which may not be edited."
        if len(candidate.prompts[name].strip()) < min(SHORTEST, len(candidate.parent[name])):
            return "The prompt is empty, or nearly so."
    return "" if candidate.modules else "It changes nothing."
