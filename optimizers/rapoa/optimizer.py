"""The teleprompter."""

import copy
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import dspy

from ...envs.errors import BadInput
from ...programs import BudgetSpent, Usage
from ...programs.runtime.context import using
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import Prompts, prompts_of, with_prompts
from ..core.base import Optimizer, run_key
from ..core.candidates import Candidate, Proposal
from ..core.events import CycleBegan, Noted, emit
from ..core.rollouts import Metric, Rollouts
from ..core.settings import ADJUSTABLE
from .evidence import Evidence, Proposer
from .paper import Paper
from .proposers.portfolio import Portfolio
from .protocol import Protocol
from .race import Race, race_width
from .reflection import Reflection
from .settings import Options, Settings

SHORTEST = 50  # characters; no edit may cut a prompt down to fewer


class RAPOA(Optimizer[Settings]):
    """Lets a program play, reads what happened, edits its prompts and keeps the edits that raise the metric.

    Args:
        metric: any DSPy metric. Feedback, if it gives any, is shown to the model that proposes edits.
        proposer: `proposer(prompts, evidence, lineage)`, which yields edits in place of the built-in ones.
        reflection_lm: the model that proposes edits, if not the configured one.
        analyzer_lm: the model that reads failures, if not `reflection_lm`.
        mutator_lm: the model that rewrites prompts, if not that one.
        settings: the fields of `Settings`, such as `max_episodes`, `seed` and `protocol`.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        proposer: Proposer | None = None,
        reflection_lm: dspy.BaseLM | None = None,
        analyzer_lm: dspy.BaseLM | None = None,
        mutator_lm: dspy.BaseLM | None = None,
        **settings: Unpack[Options],
    ) -> None:
        super().__init__(metric, Settings.checked(settings))
        self.proposer = proposer
        self.lms = {"analyzer": analyzer_lm or reflection_lm, "mutator": mutator_lm or reflection_lm or analyzer_lm}

    def compile(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        student: dspy.Module,
        *,
        trainset: list[dspy.Example],
        teacher: None = None,
        valset: list[dspy.Example] | None = None,
    ) -> Any:
        """A copy of the student, with better prompts if `result.improved`.

        A `valset` confirms the race, or is the paper's pool T. Without one, part of the `trainset` is set aside.
        """
        if teacher is not None:
            raise BadInput("RAPOA.compile takes no teacher. Give a stronger model as reflection_lm.")
        threads = 20 if self.settings.protocol == "paper" else 2 * race_width(self.settings)
        rollouts = Rollouts.under(self.settings, student, self.metric, trainset, threads)
        protocol, propose = self._begin(rollouts, list(trainset), list(valset or ()))
        about = rollouts.describe(trainset, self._helpers) | self.settings.model_dump()
        about["proposer"] = getattr(propose, "__name__", type(propose).__name__)
        key = run_key(rollouts, about, trainset[0], len(valset or ()), free=(*ADJUSTABLE, "examples"))
        result = None
        with self._searching(rollouts, about, key, self._helpers.values()):
            if getattr(propose, "explores", False) and self.settings.limits[0]:
                protocol.study()
            for cycle in itertools.takewhile(lambda n: n <= self.settings.limits[0], itertools.count(1)):
                if (evidence := protocol.play(cycle)) is None:
                    break
                emit(CycleBegan(cycle))
                lineage = [copy.copy(candidate) for candidate in protocol.lineage[-protocol.memory :]]
                protocol.gate(self._candidates(propose, protocol.incumbent, evidence, lineage, rollouts))
            result = protocol.finish()
        result = result or protocol.unconfirmed()
        if not result.improved:
            return self._conclude(rollouts, student.deepcopy(), result)
        result = replace(result, origins=tuple(each.origin for each in self.lineage if each.verdict == "accepted"))
        return self._conclude(rollouts, with_prompts(student, protocol.incumbent, protocol.demos), result)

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
        seen = {digest(example.inputs().toDict()) for example in trainset} if valset else set()
        if any(digest(example.inputs().toDict()) in seen for example in valset):
            raise BadInput("The valset shares examples with the trainset. Keep them apart, or give no valset.")
        if settings.protocol == "paper":
            protocol = Paper(rollouts, settings, trainset, valset)
            propose = self.proposer or Reflection(settings, self.lms)
        else:
            propose = self.proposer or Portfolio(settings, self.lms)
            protocol = Race(rollouts, settings, trainset, valset, getattr(propose, "waits", False))
        self.lineage = protocol.lineage
        return protocol, propose

    def _candidates(
        self, propose: Proposer, parent: Prompts, evidence: Evidence, lineage: Sequence[Candidate], rollouts: Rollouts
    ) -> Iterator[Candidate]:
        """Draw from the proposer one at a time, with its model calls counted and journalled."""
        scope, proposals = rollouts.scope("propose", self.settings.seed, evidence.cycle, parent), None
        optional = self.settings.protocol == "race"  # what is left of a cap may still pay for episodes
        while True:
            try:
                with rollouts.within(scope), using(optional=optional):
                    proposals = proposals or iter(propose(dict(parent), evidence, lineage))
                    changes = next(proposals, None)
            except BudgetSpent as reason:
                if not optional:
                    raise
                return emit(Noted(f"{reason} Cycle {evidence.cycle} proposes nothing more."))
            if changes is None:
                return
            candidate = _candidate(changes, parent, evidence, scope.usage)
            scope.usage = Usage()
            yield candidate


def _candidate(changes: Mapping[str, str], parent: Prompts, evidence: Evidence, usage: Usage) -> Candidate:
    proposal = changes if isinstance(changes, Proposal) else Proposal(changes)
    if unknown := (proposal.keys() | proposal.demos.keys()) - parent.keys():
        raise BadInput(f"The proposer changed {min(unknown)!r}; the program has only {', '.join(parent)}.")
    prompts = parent | {name: inspect.cleandoc(text) for name, text in proposal.items()}  # as DSPy stores them
    candidate = Candidate(evidence.cycle, parent, prompts, proposal.notes, usage, demos=proposal.demos)
    candidate.shown, candidate.targets, candidate.belief = proposal.shown, proposal.targets, proposal.belief
    if flaw := proposal.flaw or _flaw(candidate, evidence.modules):
        candidate.verdict, candidate.reason = "refused", flaw
    return candidate


def _flaw(candidate: Candidate, editable: Sequence[str]) -> str:
    for name in candidate.modules:
        if name not in editable:
            return f"It changes the {name}, which may not be edited."
        if len(candidate.prompts[name].strip()) < min(SHORTEST, len(candidate.parent[name])):
            return "The prompt is empty, or nearly so."
    return "" if candidate.modules else "It changes nothing."
