"""Prompts, proposed changes to them, and what became of those."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import dspy

from ...programs import Agent, Usage, Workflow
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import Demos, Prompts, demos_of, prompts_of, with_prompts

Verdict = Literal["open", "accepted", "rejected", "refused", "undecided"]


class Proposal(dict[str, str]):
    """The instructions that a candidate changes, and what else there is to say. Any plain mapping is one too.

    `demos` are demonstrations to add, by predictor, and `shown` the examples that they come from, on which the edit is
    then not judged. `targets` are the failed examples that it was written for, which it plays first. `belief` is the
    probability that it helps, if there is more to go on than usual. With a `flaw` it is recorded, and never played.
    """

    def __init__(
        self,
        changes: Mapping[str, str],
        notes: Mapping[str, str] | None = None,
        flaw: str = "",
        *,
        demos: Demos | None = None,
        shown: Sequence[dspy.Example] = (),
        targets: Sequence[dspy.Example] = (),
        belief: float | None = None,
    ) -> None:
        super().__init__(changes)
        self.notes, self.flaw, self.belief = dict(notes or {}), flaw, belief
        self.demos = {name: [dict(demo) for demo in own] for name, own in (demos or {}).items() if own}
        self.shown, self.targets = shown, targets


@dataclass
class Candidate:
    """One entry of the lineage. "refused" means never played; "undecided", that the budget ended first."""

    cycle: int
    parent: Prompts
    prompts: Prompts
    notes: dict[str, str]
    usage: Usage  # of proposing it
    verdict: Verdict = "open"
    reason: str = ""
    number: int = 0  # its place in the lineage, from 1
    statistics: dict[str, float] = field(default_factory=dict)
    demos: Demos = field(default_factory=dict)  # those that it adds to its parent's
    builds_on: tuple[int, ...] = ()  # the numbers of the accepted candidates that its parent was made of
    shown: Sequence[dspy.Example] = ()  # these three as its `Proposal` gave them
    targets: Sequence[dspy.Example] = ()
    belief: float | None = None

    @property
    def modules(self) -> list[str]:
        return [name for name, text in self.prompts.items() if text != self.parent[name] or self.demos.get(name)]

    @property
    def origin(self) -> str:
        """Where it came from, in a line."""
        source = self.notes.get("origin") or self.notes.get("change") or "from the proposer"
        return f"Edit {self.number} ({', '.join(self.modules)}): {' '.join(source.split())[:200].rstrip('.')}."

    @property
    def diff(self) -> str:
        return diff(self.parent, self.prompts, {}, self.demos)


def adopted(program: dspy.Module, source: dspy.Module) -> Any:
    """A copy of a program with another's instructions and demonstrations."""
    copy = with_prompts(program, prompts_of(source))
    for mine, theirs in zip(copy.predictors(), source.predictors(), strict=True):
        mine.demos = list(theirs.demos)
    return copy


def fingerprint(program: dspy.Module) -> str:
    """The same for two programs with the same instructions, demonstrations and structure."""
    demos = [[dict(demo) for demo in each.demos] for each in program.predictors()]
    return digest(prompts_of(program), demos, *structure_of(program))


def structure_of(program: dspy.Module) -> list[Any]:
    """What our own modules do besides their prompts: an agent's compression, and a workflow's configuration."""
    modules = [module for _, module in program.named_sub_modules()]
    compressions = [each.compression for each in modules if isinstance(each, Agent) and each.compression]
    return [*compressions, *(each.identity for each in modules if isinstance(each, Workflow))]


def program_diff(old: dspy.Module, new: dspy.Module) -> str:
    return diff(prompts_of(old), prompts_of(new), demos_of(old), demos_of(new))


def diff(
    old: Mapping[str, str], new: Mapping[str, str], old_demos: Demos | None = None, new_demos: Demos | None = None
) -> str:
    """A unified diff, in which each demonstration is one line after its predictor's instructions."""

    def lines(name: str, prompts: Mapping[str, str], demos: Demos | None) -> list[str]:
        shown = (", ".join(f"{k}={v!r}" for k, v in demo.items()) for demo in (demos or {}).get(name, ()))
        return [*prompts.get(name, "").splitlines(), *(f"[demonstration] {text}" for text in shown)]

    return "\n".join(
        line
        for name in old
        for line in difflib.unified_diff(
            lines(name, old, old_demos), lines(name, new, new_demos), name, name, n=1, lineterm=""
        )
    )
