"""`rapoa.experiments.compare`: the command's comparison, of a program and examples that the caller holds."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

import dspy
from rich.console import Console, Group

from ...envs.errors import BadInput
from ...optimizers.core.rollouts import Metric
from ...optimizers.core.settings import AskingOptions
from ...programs import Outage, SetupError
from ...programs.runtime.digest import digest
from ..config.sources import settings_of
from ..display.terminal import BAD_INPUT, OUTAGE, WIDE, Output
from ..jobs.job import Own
from ..tasks import Task
from . import compare as command
from .running import Batch


class Comparison(dict[str, Any]):
    """What `rapoa compare --json` prints. It prints as that command's table."""

    def __init__(self, output: Output) -> None:
        super().__init__(output.data)
        Console(file=(text := io.StringIO()), width=WIDE).print(Group(*output.parts))
        self._table = "\n".join(line.rstrip() for line in text.getvalue().strip().splitlines())

    def __repr__(self) -> str:
        return self._table


def compare(
    program: dspy.Module,
    metric: Metric,
    *,
    trainset: Sequence[dspy.Example],
    testset: Sequence[dspy.Example],
    valset: Sequence[dspy.Example] | None = None,
    optimizers: Sequence[str] | None = None,
    run_seeds: Sequence[int] | str | None = None,
    reflection_lm: dspy.BaseLM | None = None,
    proposer: Callable[..., Any] | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    **settings: Unpack[AskingOptions],
) -> Comparison:
    """Run each optimizer on the same program, examples and budget, once for each run seed (0-2), and test the results.

    `optimizers` are of `rapoa`, `gepa`, `mipro`, `simba`, `copro`, `bootstrap` and `fewshot` (by default all of
    those), and `rapoa-paper`. A setting goes to those that take it. The same call with the same `out` resumes.
    """
    if not trainset or not testset:
        raise BadInput("A comparison needs examples in both trainset and testset.")
    if not all(each.lm or dspy.settings.lm for each in program.predictors()):
        raise SetupError("No model is configured. Call dspy.configure(lm=...) first.")
    learned = {digest(each.inputs().toDict()) for each in (*trainset, *(valset or ()))}
    if shared := sum(digest(each.inputs().toDict()) in learned for each in testset):
        raise BadInput(f"{shared} examples of the testset are also trained on, so the test would not be fresh.")
    examples = {"trainset": list(trainset), "testset": list(testset), "valset": list(valset or ())}
    record = {name: digest([each.toDict() for each in own]) for name, own in examples.items()}
    task = Task(name=type(program).__name__, program=program, metric=metric, record=record, **examples)  # pyright: ignore[reportArgumentType]
    values = settings_of({**settings, "optimizers": optimizers, "run_seeds": run_seeds, "proposer": proposer})
    batch = Batch("compare", out, jobs=jobs)
    output = command.compare(batch, values, {*values}, own=Own(task, reflection_lm))
    if batch.failures and not output.data["results"]:
        name, outcome = next(iter(batch.failures.items()))
        raise {OUTAGE: Outage, BAD_INPUT: BadInput}.get(outcome["status"], RuntimeError)(f"{name}: {outcome['error']}")
    return Comparison(output)
