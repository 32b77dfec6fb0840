"""Atoms: one-sentence instructions that the prompt policy can add to a role's prompt."""

import functools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...programs.runtime.adapter import Sentence
from ...programs.runtime.stored import loading
from ...programs.workflows.configuration import ROLES
from ...prompts import load
from ..core.asking import Role
from ..core.events import Noted, emit
from ..core.rollouts import Rollouts
from ..core.transcripts import clip
from .settings import ATOMS

STYLES = ("analytical", "creative", "pedagogical", "critical", "an expert's persona", "focused on constraints")
PURPOSES = {
    "reasoner": ["reasoning towards the answer"] * 3
    + ["judging how hard a question is"] * 2
    + ["planning subtasks"] * 2,
    "verifier": ["checking another's reasoning"] * 5,
    "answerer": ["giving the final answer"] * 3 + ["merging several partial answers"] * 2,
}
ATTEMPTS, SHORTEST, LONGEST, TOKENS = 3, 15, 300, 4096
MOST, MOST_CHARS = 32, 2000  # of a file's atoms, for one role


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


def listed_atoms(source: str) -> list[list[str]]:
    """The built-in ones, or none. A JSON file adds to them: for each role a list, or sentences by their numbers."""
    atoms = [[] for _ in ROLES] if source == "none" else built_in_atoms()
    if source in ATOMS:
        return atoms
    if not (path := Path(source).expanduser()).exists():
        raise BadInput(f"Bad setting atoms: {source!r} is neither a file nor one of {', '.join(ATOMS)}.")
    with loading(path, 'It is JSON such as {"reasoner": ["Think of an example."]}.') as content:
        if not (content and isinstance(content, dict)):
            raise ValueError("it names no role")
        for role, listed in content.items():
            if role.strip().lower() not in ROLES:
                raise ValueError(f"{role!r} is none of the roles {', '.join(ROLES)}")
            found = [*listed.values()] if isinstance(listed, dict) else listed if isinstance(listed, list) else [listed]
            if len(found) > MOST or not all(isinstance(e, str | None) and len(e or "") <= MOST_CHARS for e in found):
                raise ValueError(f"the {role} takes up to {MOST} texts, of up to {MOST_CHARS:,} characters")
            own = atoms[ROLES.index(role.strip().lower())]
            own[:] = dict.fromkeys([*own, *(text for each in found if (text := (each or "").strip()))])
    return atoms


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
