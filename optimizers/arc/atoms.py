"""Atoms: one-sentence instructions that the prompt policy can add to a role's prompt."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import dspy

from ...programs.runtime.adapter import Sentence
from ...programs.workflows.configuration import ROLES
from ...prompts import load
from ..core.asking import Role
from ..core.events import Noted, emit
from ..core.rollouts import Rollouts
from ..core.transcripts import clip

STYLES = ("analytical", "creative", "pedagogical", "critical", "an expert's persona", "focused on constraints")
PURPOSES = {
    "reasoner": ["reasoning towards the answer"] * 3
    + ["judging how hard a question is"] * 2
    + ["planning subtasks"] * 2,
    "verifier": ["checking another's reasoning"] * 5,
    "answerer": ["giving the final answer"] * 3 + ["merging several partial answers"] * 2,
}
ATTEMPTS, SHORTEST, LONGEST, TOKENS = 3, 15, 300, 4096


class Survey(dspy.Signature):
    examples: str = dspy.InputField()
    kind: str = Sentence("one sentence")


class Compose(dspy.Signature):
    questions: str = dspy.InputField()
    existing: str = dspy.InputField()
    role: str = dspy.InputField()
    style: str = dspy.InputField()
    instruction: str = Sentence("one sentence")


def built_in_atoms() -> list[list[str]]:
    return [load(f"arc/atoms/{role}").splitlines() for role in ROLES]


def generated_atoms(rollouts: Rollouts, trainset: Sequence[dspy.Example], lm: Any, seed: int) -> list[list[str]]:
    """The built-in ones, and up to 17 more for this data set. The journal keeps them, and then the policy."""
    rng, atoms = random.Random(seed), built_in_atoms()
    survey, compose = (Role("atoms", *each, lm, TOKENS) for each in ((Survey, "surveyor"), (Compose, "atomist")))
    shown = "\n\n".join(
        f"{clip(e.question, 800)}\nAnswer: {e.get('answer')}" for e in rng.sample(trainset, min(3, len(trainset)))
    )

    def extend(own: list[str], purposes: Sequence[str], styles: Sequence[str], kind: str) -> None:
        for purpose, style in zip(purposes, styles, strict=True):
            inputs = {"questions": kind, "existing": "\n".join(own), "role": purpose, "style": style}
            tries = (compose(inputs=lambda _, inputs=inputs: inputs).instruction.strip(' "') for _ in range(ATTEMPTS))
            own += next(([text] for text in tries if SHORTEST <= len(text) <= LONGEST and text not in own), [])

    with rollouts.within(rollouts.scope("atoms", seed, shown)):
        kind = survey(inputs=lambda share: {"examples": clip(shown, int(len(shown) * share))}).kind
        styles = [rng.choices(STYLES, k=len(PURPOSES[role])) for role in ROLES]
        rollouts.gather(
            [functools.partial(extend, *each, kind) for each in zip(atoms, PURPOSES.values(), styles, strict=True)]
        )
    emit(Noted(f"The policy has {'/'.join(str(len(each)) for each in atoms)} atoms for the {', '.join(ROLES)}."))
    return atoms
