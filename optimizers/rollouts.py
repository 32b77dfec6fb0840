"""The one path by which programs are played: it counts the budget, reuses finished work and emits events."""

import contextvars
import functools
import inspect
import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import dspy
from dspy.utils.exceptions import AdapterParseError

from ..programs import Agent, Trajectory, Usage
from ..programs.agent import outcome
from ..programs.calls import Memory, Scope, digest, identity, managed
from ..programs.failures import stop_for
from .candidates import Prompts, with_prompts
from .events import Played, emit

T = TypeVar("T")
Metric = Callable[..., Any]
RECORDED = ("temperature", "max_tokens", "top_p", "top_k", "reasoning_effort")


class Call(NamedTuple):
    predictor: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]


@dataclass(frozen=True)
class Rollout:
    """One call of a program. It has a trajectory if the program is an agent, and DSPy's trace otherwise."""

    key: str
    example: dspy.Example
    prompts: Prompts
    score: float
    feedback: str
    trajectory: Trajectory | None
    trace: Sequence[Call]
    usage: Usage
    requests: int  # the distinct ones; unlike `usage`, this does not depend on timing
    seconds: float


class Job(NamedTuple):
    future: Future[Rollout]
    scope: Scope


class Rollouts:
    def __init__(
        self,
        program: dspy.Module,
        metric: Metric,
        *,
        num_threads: int,
        budget: float = math.inf,
        inference_seed: int = 1,
        reuse: bool = True,
        failure_score: float = 0.0,
    ) -> None:
        self.program = program.deepcopy()
        for name, predictor in self.program.named_predictors():
            predictor.lm = managed(predictor.lm)
            vars(predictor)["role"] = name  # its calls are counted under this name
        self.budget, self.played, self.usage = budget, 0, Usage()
        self.models = {name: p.lm or dspy.settings.lm for name, p in self.program.named_predictors()}
        self.key = digest(
            type(program).__qualname__,
            [(p.demos, p.config, p.signature and p.signature.dump_state()["fields"]) for p in program.predictors()],
            [(m.window, m.max_steps) for _, m in self.program.named_sub_modules() if isinstance(m, Agent)],
            [identity(lm) for lm in self.models.values() if lm],
            inference_seed,
            reuse,
        )
        self._metric, self._failure_score = _two_arguments(metric), failure_score
        self._journal: Memory | None = dspy.settings.get("rapoa_journal")
        self._stop, self._failure = threading.Event(), None
        self._scope = functools.partial(
            Scope,
            memory=self._journal or Memory(),
            share=reuse,
            seed=inference_seed,
            total=self.usage.add,
            stop=self._stop,
        )
        self._pool = ThreadPoolExecutor(num_threads, thread_name_prefix="rollout")
        self._variant = functools.lru_cache(64)(lambda items: with_prompts(self.program, dict(items)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._stop.set()
        self._pool.shutdown(wait=kind is None, cancel_futures=True)
        if isinstance(error, CancelledError) and self._failure:
            raise self._failure from None

    @property
    def left(self) -> float:
        return self.budget - self.played

    def describe(self, examples: Sequence[dspy.Example], helpers: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The program, its examples and each role's model, for the record. It holds no address and no key."""
        about = {"program": type(self.program).__name__, "examples": len(examples)}
        if isinstance(self.program, Agent):
            about |= {"env": ", ".join(sorted({example.env for example in examples}))}
            about |= {"history": self.program.window, "max_steps": self.program.max_steps}
        adapter = type(dspy.settings.adapter or dspy.XMLAdapter())
        about["adapter"] = (self.program.adapter if isinstance(self.program, Agent) else adapter).__name__
        for role, lm in {**self.models, **(helpers or {})}.items():
            if lm:
                about[f"{role}_model"] = lm.model
                about |= {f"{role}_{name}": lm.kwargs[name] for name in RECORDED if lm.kwargs.get(name) is not None}
        return about

    def first_budget(self, *run: Any) -> float:
        """The budget that a run began with. It has been raised since if it is less than the present one."""
        if self._journal is None:
            return self.budget
        key = digest(self.key, "budget", run)
        self._journal.put(key, str(self.budget))  # an earlier entry stays
        return min(self.budget, float(self._journal.get(key) or self.budget))

    def variant(self, prompts: Prompts) -> Any:
        """The program with these prompts. It is shared, so it must not be changed."""
        return self._variant(tuple(prompts.items()))

    def play(self, prompts: Prompts, examples: Iterable[dspy.Example]) -> list[Rollout]:
        """Results are in the order of the examples, so that two programs' are paired."""
        jobs = [self.start(prompts, example) for example in examples]
        return [job.future.result() for job in jobs]

    def start(self, prompts: Prompts, example: dspy.Example, short_look: bool = False) -> Job:
        if self.left < 1:
            raise RuntimeError("An optimizer tried to play past its budget.")
        self.played += 1
        scope = self._scope(digest(prompts, example.toDict(), short_look), short_look=short_look)
        return Job(self.spawn(lambda: self._play(prompts, example, scope)), scope)

    def scope(self, *name: Any) -> Scope:
        """For model calls outside episodes. The name must be unique in the run, and the same when it is replayed."""
        return self._scope(digest(name))

    def within(self, scope: Scope, **settings: Any) -> Any:
        lm = managed(dspy.settings.lm)
        return dspy.context(rapoa_scope=scope, lm=lm, disable_history=True, **({"trace": None} | settings))

    def spawn(self, work: Callable[[], T]) -> Future[T]:
        """Do work on one of the threads. Its failure stops all other work at the next model call."""

        def guarded() -> T:
            try:
                if self._stop.is_set():
                    raise CancelledError
                return work()
            except BaseException as error:
                self._failure = self._failure or (stop_for(error) if isinstance(error, dspy.LMError) else error)
                self._stop.set()
                raise CancelledError from None

        return self._pool.submit(contextvars.copy_context().run, guarded)

    def gather(self, works: Sequence[Callable[[], T]]) -> list[T]:
        """Do several parts of the current scope's work at once. What no free thread takes is done here."""
        outer: Scope = dspy.settings.rapoa_scope
        outer.turns["gather"] += 1

        def part(index: int) -> T:
            with self.within(outer.part(outer.turns["gather"], index)):
                return works[index]()

        futures = [self.spawn(functools.partial(part, index)) for index in range(len(works))]
        done_here = {index: part(index) for index, future in enumerate(futures) if future.cancel()}
        return [done_here[index] if index in done_here else future.result() for index, future in enumerate(futures)]

    def _play(self, prompts: Prompts, example: dspy.Example, scope: Scope) -> Rollout:
        program, trace, began = self.variant(prompts), [], time.monotonic()
        key = digest(self.key, scope.name)
        journal = self._journal if isinstance(program, Agent) else None
        if journal and (stored := journal.get(key)):
            record = json.loads(stored)
            prediction, requests = outcome(Trajectory.model_validate(record["trajectory"])), record["requests"]
            scope.count(reused=record["calls"])
        else:
            try:
                with self.within(scope, trace=trace):
                    prediction = program(**example.inputs())
            except AdapterParseError:
                prediction = None
            requests = len(scope.turns)
            if journal and prediction is not None and set(prediction.keys()) == {"trajectory", "reward"}:
                record = {"requests": requests, "calls": scope.calls}
                journal.put(key, json.dumps(record | {"trajectory": prediction.trajectory.model_dump()}))

        with self.within(scope.part("metric")):
            score, feedback = self._score(example, prediction)
        trajectory = getattr(prediction, "trajectory", None)
        trajectory = trajectory if isinstance(trajectory, Trajectory) else None
        names = {id(predictor): name for name, predictor in program.named_predictors()}
        calls = [Call(names[id(p)], i, o.toDict()) for p, i, o in (() if trajectory else trace) if id(p) in names]
        cost = scope.usage, requests, time.monotonic() - began
        rollout = Rollout(key, example, prompts, score, feedback, trajectory, calls, *cost)
        emit(Played(rollout))
        return rollout

    def _score(self, example: dspy.Example, prediction: Any) -> tuple[float, str]:
        if prediction is None:
            return self._failure_score, "A reply could not be parsed."
        result = self._metric(example, prediction)
        score = float(getattr(result, "score", result))
        if not math.isfinite(score):
            raise ValueError(f"The metric returned {score} for {example}. It must return a finite number.")
        return score, str(getattr(result, "feedback", None) or "")


def _two_arguments(metric: Metric) -> Metric:
    """Fill in whichever of `trace`, `pred_name` and `pred_trace` the metric requires."""
    parameters = inspect.signature(metric).parameters.values()
    required = sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    return lambda example, prediction: metric(example, prediction, *[None] * (required - 2))
