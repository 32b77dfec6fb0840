"""Prompts, proposed changes to them, and what became of those."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import dspy

from ..programs import Agent, Usage, Workflow
from ..programs.calls import digest
from ..programs.instructions import Prompts, prompts_of, with_prompts

Verdict = Literal["open", "accepted", "rejected", "refused", "undecided"]


class Proposal(dict[str, str]):
    """The predictors that a candidate changes, and why. A proposer may yield any plain mapping instead."""

    def __init__(self, changes: Mapping[str, str], notes: Mapping[str, str] | None = None, flaw: str = "") -> None:
        super().__init__(changes)
        self.notes = dict(notes or {})
        self.flaw = flaw  # why it is not worth playing, if it is not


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

    @property
    def modules(self) -> list[str]:
        return [name for name, text in self.prompts.items() if text != self.parent[name]]

    @property
    def diff(self) -> str:
        return diff(self.parent, self.prompts)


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


def diff(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return "\n".join(
        line
        for name in old
        for line in difflib.unified_diff(old[name].splitlines(), new[name].splitlines(), name, name, n=1, lineterm="")
    )
