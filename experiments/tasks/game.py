"""An agent in an environment. An example is a seed."""

import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal

import dspy
from pydantic import BeforeValidator, Field

from ...envs import episodes, make
from ...envs.base import progress_of
from ...envs.errors import BadInput
from ...envs.extras import imported
from ...envs.reference import random_play, solver_play
from ...envs.registry import constants
from ...external.files import read_prompt
from ...metrics import episode_return
from ...optimizers import Evaluation
from ...optimizers.core.settings import checked, choice_name
from ...programs import AGENTS, Agent, Compression, RobustCoT, compressed, load_agent
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import blaming
from ..config.compressing import kind_name
from ..config.settings import MAX_SEEDS, Seeds, folded, parse_seeds
from ..config.sources import settings_of
from .task import CHARS_PER_TOKEN, FRAME_TOKENS, REPLY_TOKENS, Episode, Figures, Needs, Task, TaskSettings, own_program

ENV = "babyai/goto"
FIRST_SEED, TRAINING_SEEDS = 42, 400
VALIDATION_SEEDS = "9000-9039"


@dataclass(frozen=True, kw_only=True)
class Game(Task):
    unit: ClassVar[str] = "seeds"

    def references(self) -> dict[str, Figures | None]:
        """Under the agent's step limit."""
        figures: dict[str, Figures | None] = {}
        for name, play in (("random", random_play), ("solver", solver_play)):
            played = []
            for example in self.testset:
                with blaming(self.name, example.seed):
                    if (reference := play(self.name, example.seed, getattr(self.program, "max_steps", None))) is None:
                        break
                played.append(reference)
            own = {"success_rate": [each.won for each in played], "mean_return": [each.score for each in played]}
            own["progress"] = progress_of([each.progress for each in played])
            figures[name] = {figure: fmean(values) for figure, values in own.items() if values} or None
        return figures

    def described(self, evaluation: Evaluation) -> Figures:
        played = [
            {
                "seed": rollout.example.seed,
                "inference_seed": rollout.inference_seed,
                "return": rollout.score,
                "steps": len(steps := rollout.trajectory.steps if rollout.trajectory else ()),
                "parse_failures": sum(step.parse_failed for step in steps),
            }
            for rollout in evaluation.rollouts
        ]
        return evaluation.figures | {"episodes": played}

    def episode(self) -> Episode:
        with make(self.name) as game:
            scene = fmean(len(game.reset(seed=each.seed)[0]["text"]) for each in self.testset[:3]) / CHARS_PER_TOKEN
        steps = getattr(self.program, "max_steps", None) or game.step_cap or getattr(game, "max_steps", 64)
        turn = scene if isinstance(self.program, RobustCoT) else FRAME_TOKENS + REPLY_TOKENS
        read = self.prompt_tokens + scene + min(getattr(self.program, "window", 0), steps) * turn
        calls = steps * len(self.program.predictors())
        return Episode(calls, steps * read, calls * REPLY_TOKENS, steps)

    def for_validation(self, seeds: Any) -> dict[str, Any]:
        validation, training = parse_seeds(seeds or VALIDATION_SEEDS), [each.seed for each in self.trainset]
        if seeds is None and constants(self.name).size:
            training, validation = training[: (cut := len(training) * 3 // 4)], training[cut:]
        if shared := sorted({*validation} & {*training, *(each.seed for each in self.testset)}):
            raise BadInput(f"The validation seeds overlap the training or test seeds, from {shared[0]}.")
        return {"test_seeds": list(validation), "train_seeds": training}


def _agent_name(value: Any) -> str:
    name = str(value).strip()
    if ":" not in name and (name := choice_name(name)) not in AGENTS:
        raise BadInput(f"choose one of {', '.join(AGENTS)}, or give my_module:Class")
    return name


def _compression(value: Any) -> Any:
    """A name alone stands for the kind."""
    options = {"kind": value} if isinstance(value, str) else value
    if not isinstance(options, dict):
        return options
    options = {key: kind_name(each) if key == "kind" else each for key, each in settings_of(options).items()}
    return checked(Compression, options).model_dump(exclude_unset=True)


class GameSettings(TaskSettings, frozen=True):
    env: str = ENV
    agent: Annotated[str, BeforeValidator(_agent_name)] = "spa"  # unless the game has its own
    prompts: Literal["plain", "guided"] = "plain"
    history: int | None = Field(default=None, ge=0)
    max_steps: int | None = Field(default=None, ge=1)
    compression: Annotated[dict[str, Any] | None, BeforeValidator(_compression)] = None  # the fields of `Compression`
    guidelines: Annotated[dict[str, str], BeforeValidator(folded)] = Field(default={})  # files, by compressor
    train_seeds: Seeds | None = None
    test_seeds: Seeds = tuple(range(500, 520))

    title: ClassVar[str] = "an environment"

    @classmethod
    def claims(cls, values: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def usual_contenders(cls) -> list[str]:
        """Seeds have no labels to show."""
        return [name for name in cls.contenders if name != "fewshot"]

    def task(self, needs: Needs) -> Task:
        game, settings = constants(self.env), self
        if game.agent and "agent" not in self.model_fields_set:
            settings = settings.model_copy(update={"agent": game.agent})
        settings = settings._within(game.size, needs.search) if game.size else settings
        if shared := sorted({*(settings.train_seeds or ())} & (test := {*settings.test_seeds})):
            raise BadInput(
                f"train_seeds and test_seeds overlap in {len(shared)} seeds, from {shared[0]}; the test would not be "
                "fresh. Change one of them."
            )
        free = (seed for seed in itertools.count(FIRST_SEED) if seed not in test)
        training = settings.train_seeds or (
            *itertools.islice(free, min(max(TRAINING_SEEDS, needs.examples), MAX_SEEDS)),
        )
        agent = settings._agent()
        return Game(
            name=self.env,
            env=self.env,
            program=agent,
            metric=self.metric_or(episode_return),
            trainset=_episodes(self.env, training),
            testset=_episodes(self.env, settings.test_seeds),
            passes=self.test_inference_seeds,
            record=settings.recorded()
            | {"program": digest(agent.dump_state()) if self.program or self.guidelines else None},
        )

    def _within(self, size: int, searching: bool) -> GameSettings:
        """For a game with only so many episodes. By default all are tested, or the last quarter after a search."""
        test = self.test_seeds
        if "test_seeds" not in self.model_fields_set:
            free = sorted({*range(size)} - {*(self.train_seeds or ())})
            test = tuple(free[-max(1, size // 4) :] if searching and not self.train_seeds else free)
        train = self.train_seeds or tuple(sorted({*range(size)} - {*test}))
        if not test or max(*test, *train, 0) >= size or (searching and not train):
            raise BadInput(f"{self.env} has only the seeds 0-{size - 1}, and a search needs some that are not tested.")
        return self.model_copy(update={"test_seeds": test, "train_seeds": train or None})

    def _agent(self) -> Any:
        options = self.model_dump(include={"history", "max_steps"}, exclude_none=True)
        if ":" in self.agent:
            agent = self._own_agent()
        else:
            agent = None if self.program else AGENTS[self.agent](self.prompts, **options)
        if self.program:
            agent = load_agent(Path(self.program).expanduser(), agent)
        if not isinstance(agent, Agent):
            if options := options or self.model_dump(include={"compression"}, exclude_none=True):
                raise BadInput(f"{self.agent} plays its own episodes, so {next(iter(options))} cannot be set.")
            return agent
        agent.configure(options.get("history", agent.window), options.get("max_steps", agent.max_steps))
        if self.compression is not None or self.guidelines:
            kept = agent.compression.model_dump() if agent.compression else {}
            guidelines = {name: read_prompt(Path(file).expanduser()) for name, file in self.guidelines.items()}
            agent = compressed(agent, guidelines=guidelines, **kept | (self.compression or {}))
        if agent.compression:
            agent.compression.prepare()
        return agent.for_env(self.env)

    def _own_agent(self) -> dspy.Module:
        kind = imported(self.agent)
        takes = inspect.signature(kind.__init__ if isinstance(kind, type) else kind).parameters
        agent = own_program(self.agent, **({"prompts": self.prompts} if "prompts" in takes else {}))
        forward = inspect.getattr_static(type(agent), "forward", None)
        if not (forward and {"env", "seed"} <= inspect.signature(forward).parameters.keys()):
            raise BadInput(
                f"{self.agent} must be a rapoa.programs.Agent, or a dspy.Module with forward(env, seed). "
                "Any other program needs a --dataset."
            )
        return agent


@functools.lru_cache(64)
def _episodes(env: str, seeds: tuple[int, ...]) -> Sequence[dspy.Example]:
    """The jobs of a batch share them."""
    return tuple(episodes(env, seeds))
