"""A program's prompts, which are its predictors' instructions."""

from collections.abc import Mapping
from typing import Any, TypeVar

import dspy

Prompts = dict[str, str]  # predictor name -> instructions
M = TypeVar("M", bound=dspy.Module)


def prompts_of(program: dspy.Module) -> Prompts:
    return {name: p.signature.instructions for name, p in program.named_predictors()}  # pyright: ignore


def with_prompts(program: M, prompts: Mapping[str, str]) -> M:
    """A copy, in which any predictor that is not named keeps its own."""
    copy = program.deepcopy()
    for name, predictor in copy.named_predictors():
        signature: Any = predictor.signature
        if name in prompts and signature.instructions != prompts[name]:
            predictor.signature = signature.with_instructions(prompts[name])
    return copy
