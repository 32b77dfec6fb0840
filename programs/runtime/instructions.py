"""What an optimizer may change in a program: its predictors' instructions and demonstrations."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

type Prompts = dict[str, str]  # predictor name -> instructions
type Demo = Mapping[str, Any]  # the inputs and outputs of one call
type Demos = Mapping[str, Sequence[Demo]]  # by predictor name


def prompts_of(program: dspy.Module) -> Prompts:
    return {name: p.signature.instructions for name, p in program.named_predictors()}  # pyright: ignore


def demos_of(program: dspy.Module) -> dict[str, list[Demo]]:
    """Of the predictors that have any."""
    return {name: [dict(demo) for demo in p.demos] for name, p in program.named_predictors() if p.demos}


def with_prompts[M: dspy.Module](program: M, prompts: Mapping[str, str], demos: Demos | None = None) -> M:
    """A copy, in which any predictor that is not named keeps its own."""
    copy = program.deepcopy()
    for name, predictor in copy.named_predictors():
        signature: Any = predictor.signature
        if name in prompts and signature.instructions != prompts[name]:
            predictor.signature = signature.with_instructions(prompts[name])
        if demos and name in demos:
            predictor.demos = [dspy.Example(dict(demo)) for demo in demos[name]]
    return copy
