"""A task is one value: a starting program, examples to train and to test on, a metric and reference scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import dspy
from pydantic import BaseModel

from ...envs.errors import BadInput
from ...envs.extras import imported
from ...optimizers import Evaluation
from ...optimizers.baselines.rivals import RIVALS
from ...optimizers.core.rollouts import Metric
from ...optimizers.core.settings import EPISODES
from ...programs.runtime.instructions import prompts_of
from ..config.settings import Seeds

CHARS_PER_TOKEN = 4
FRAME_TOKENS = 60  # the reply format, labels and chat template
REPLY_TOKENS = 40  # of one call, from a model that does not reason first
FIGURES = ("success_rate", "failure_rate", "mean_return", "progress", "steps", "peak_tokens", "dependency")
type Figures = dict[str, Any]


class Needs(NamedTuple):
    """What a job asks of its task."""

    search: bool = False  # whether it, or another job of its batch, trains; the test is then of other examples
    compared: bool = False  # whether it is in a comparison, where all have the same examples
    examples: int = 0  # for training, where there is no end of them
    prompts_only: bool = False  # whether its optimizer changes nothing but instructions and demonstrations


class Episode(NamedTuple):
    """The most that one call of a program is expected to take."""

    calls: float
    prompt_tokens: float
    completion_tokens: float
    steps: int = 1


@dataclass(frozen=True, kw_only=True)
class Task:
    """Any DSPy program on any examples. A kind of task overrides what it knows better."""

    name: str
    program: Any
    metric: Metric
    trainset: Sequence[dspy.Example]
    testset: Sequence[dspy.Example]
    valset: Sequence[dspy.Example] = ()  # for optimizers that select; without it they split the trainset
    passes: Sequence[int] = (2,)  # the test's inference seeds
    env: str | None = None  # the environment in which its examples are played
    budget: int | None = None  # episodes, if the task's settings give them
    sampling: Mapping[str, Any] = field(default_factory=dict)  # of the program's models, unless the settings differ
    record: Mapping[str, Any] = field(default_factory=dict)  # what must be the same when a run is resumed

    unit: ClassVar[str] = "examples"

    def references(self) -> dict[str, Figures | None]:
        """The floor and the ceiling on the test; None where there is none."""
        return {"random": None, "solver": None}

    def described(self, evaluation: Evaluation) -> Figures:
        """For `--json`."""
        episodes = [
            {"example": at, "inference_seed": seed, "return": rollout.score}
            for seed, rollouts in evaluation.passes.items()
            for at, rollout in enumerate(rollouts)
        ]
        return evaluation.figures | {"episodes": episodes}

    def pooled(self, described: Sequence[Figures]) -> Figures:
        """What a comparison tells of several runs' results, besides their mean return."""
        return {"success_rate": fmean(each["success_rate"] for each in described)}

    def row(self, figures: Figures) -> Figures:
        """What a table shows of either."""
        return {name: figures[name] for name in FIGURES if name in figures}

    def episode(self) -> Episode:
        shown = fmean(len(str(each.inputs().toDict())) for each in self.testset[:20]) / CHARS_PER_TOKEN
        rounds = max(getattr(each, "max_iters", 1) for _, each in self.program.named_sub_modules())
        calls = rounds * len(self.program.predictors())
        return Episode(calls, rounds * self.prompt_tokens + calls * (shown + FRAME_TOKENS), calls * REPLY_TOKENS)

    @property
    def prompt_tokens(self) -> float:
        """Of one call of each predictor, without its inputs."""
        return sum(len(text) / CHARS_PER_TOKEN + FRAME_TOKENS for text in prompts_of(self.program).values())

    def write_replays(self, evaluation: Evaluation, folder: Path) -> None:
        from ..display.replay import write_gif

        for inference_seed, rollouts in evaluation.passes.items():
            suffix = f"-{inference_seed}" if len(evaluation.passes) > 1 else ""
            for trajectory in filter(None, (rollout.trajectory for rollout in rollouts)):
                write_gif(trajectory, folder / f"seed-{trajectory.seed}{suffix}.gif")

    def for_validation(self, seeds: Any) -> dict[str, Any]:
        """The settings under which a job is tested on examples that are neither trained nor finally tested on."""
        if seeds is not None:
            raise BadInput("validation_seeds are for games. On a data set, a quarter of the training rows validate.")
        return {"test_on": "validation"}


class TaskSettings(BaseModel, extra="forbid", frozen=True):
    """One way to make a task."""

    program: str | None = None  # a saved one to start from
    metric: str | None = None  # my_module:function
    test_inference_seeds: Seeds = (2,)

    title: ClassVar[str] = "a task"
    run_seeds: ClassVar[str] = "0-2"  # of a comparison
    # What a comparison runs, and the settings that make each.
    contenders: ClassVar[dict[str, dict[str, Any]]] = {
        "rapoa": {"optimizer": "rapoa", "protocol": "race"},
        "rapoa-paper": {"optimizer": "rapoa", "protocol": "paper"},
        **{name: {"optimizer": name} for name in RIVALS},
    }

    @classmethod
    def claims(cls, values: Mapping[str, Any]) -> bool:
        """Whether these settings describe a task of this kind."""
        raise NotImplementedError

    @classmethod
    def usual_contenders(cls) -> list[str]:
        return [name for name in cls.contenders if name != "rapoa-paper"]

    @classmethod
    def usual_budget(cls, values: Mapping[str, Any]) -> int:
        """Of each optimizer in a comparison."""
        return EPISODES

    def task(self, needs: Needs) -> Task:
        raise NotImplementedError

    def metric_or(self, default: Metric) -> Metric:
        return imported(self.metric) if self.metric else default

    def recorded(self) -> dict[str, Any]:
        return self.model_dump(exclude={"program"})


def own_program(path: str, **arguments: Any) -> Any:
    """What `my_module:name` names: a program, or a class or function that makes one."""
    if isinstance(found := imported(path), dspy.Module):
        return found.deepcopy()
    try:
        program = found(**arguments)
    except Exception as error:
        raise BadInput(f"{path} cannot be made: {type(error).__name__}: {error}") from error
    if not isinstance(program, dspy.Module):
        raise BadInput(f"{path} must be a dspy.Module, and is of the type {type(program).__name__}.")
    return program
