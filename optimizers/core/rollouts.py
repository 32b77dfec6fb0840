"""The one path by which programs are played: it counts the budget, reuses finished work and emits events."""

import contextvars
import functools
import inspect
import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import dspy
from dspy.utils.exceptions import AdapterParseError

from ...envs.errors import BadInput
from ...programs import Agent, Trajectory, Usage
from ...programs.agents.agent import fitted, outcome
from ...programs.runtime.calls import identity, managed
from ...programs.runtime.context import current, using
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import stop_for
from ...programs.runtime.instructions import Demos, Prompts, prompts_of, with_prompts
from ...programs.runtime.memory import Memory, Shared
from ...programs.runtime.scope import Scope
from .candidates import structure_of
from .events import Played, emit
from .rollout import Call, Rollout
from .settings import Common

T = TypeVar("T")
Metric = Callable[..., Any]
RECORDED = ("temperature", "max_tokens", "top_p", "top_k", "reasoning_effort")
TRACED = 24  # calls of each predictor that are kept of an agent's episode, evenly spread


class Episode(NamedTuple):
    """One that has been started."""

    future: Future[Rollout]
    scope: Scope


Job = Episode  # until its importers have switched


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
        usage: Usage | None = None,
    ) -> None:
        self.program = program.deepcopy()
        for name, predictor in self.program.named_predictors():
            predictor.lm = managed(predictor.lm)
            vars(predictor)["role"] = name  # its calls are counted under this name
        self.budget, self.played, self.usage = budget, 0, usage or Usage()
        self.models = {name: p.lm or managed(dspy.settings.lm) for name, p in self.program.named_predictors()}
        self.key = digest(
            type(program).__qualname__,
            [(p.demos, p.config, p.signature and p.signature.dump_state()["fields"]) for p in program.predictors()],
            [(m.window, m.max_steps) for _, m in self.program.named_sub_modules() if isinstance(m, Agent)],
            [identity(lm) for lm in self.models.values() if lm],
            inference_seed,
            reuse,
            *structure_of(self.program),
        )
        self._metric, self._failure_score = _two_arguments(metric), failure_score
        self._journal: Memory | None = current().journal
        self._stop = threading.Event()
        self.failure: BaseException | None = None  # what stopped the threads
        common = current().common
        self._lm, self._adapter = managed(dspy.settings.lm), dspy.settings.adapter  # a rival sets others for itself
        self._scope = functools.partial(
            Scope,
            memory=Shared(self._journal, common) if self._journal and common else self._journal or Memory(),
            share=reuse,
            seed=inference_seed,
            total=self.usage.add,
            stop=self._stop,
        )
        self._pool = ThreadPoolExecutor(num_threads, thread_name_prefix="rollout")
        self._variants: dict[str, Any] = {}

    @classmethod
    def under(
        cls, settings: Common, program: dspy.Module, metric: Metric, examples: Sequence[dspy.Example], threads: int
    ) -> Self:
        """For an optimizer's search. `threads` holds unless the settings give a number."""
        return cls(
            fitted(program, examples),
            metric,
            num_threads=settings.num_threads or threads,
            budget=settings.limits[1],
            inference_seed=settings.inference_seed,
            reuse=settings.reuse,
            failure_score=settings.failure_score,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._stop.set()
        self._pool.shutdown(wait=kind is None, cancel_futures=True)
        if isinstance(error, CancelledError) and self.failure:
            raise self.failure from None

    @property
    def left(self) -> float:
        return self.budget - self.played

    def describe(self, examples: Sequence[dspy.Example], helpers: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The program, its examples and each role's model, for the record. It holds no address and no key."""
        about = {"program": type(self.program).__name__, "examples": len(examples)}
        if isinstance(self.program, Agent):
            about |= {"env": ", ".join(sorted({example.env for example in examples}))}
            about |= {"history": self.program.window, "max_steps": self.program.max_steps}
            if compression := self.program.compression:
                about |= {
                    f"compression_{name}": value for name, value in compression.model_dump(exclude={"system"}).items()
                }
        elif dataset := examples[0].get("dataset"):
            about["env"] = dataset
        adapter = type(dspy.settings.adapter or dspy.XMLAdapter())
        about["adapter"] = (self.program.adapter if isinstance(self.program, Agent) else adapter).__name__
        for role, lm in {**self.models, **(helpers or {})}.items():
            if lm:
                about[f"{role}_model"] = lm.model
                about |= {f"{role}_{name}": lm.kwargs[name] for name in RECORDED if lm.kwargs.get(name) is not None}
        return about

    def first_budget(self, *run: Any) -> float:
        """The budget that a run began with. It has been raised since if it is less than the present one."""
        return min(self.budget, self.once(lambda: self.budget, "budget", run))

    def tokens_at(self, *point: Any) -> int:
        """The tokens of all distinct replies when a run first came to this point, whichever job or process paid."""
        return int(self.once(self._tokens, "tokens", point))

    def _tokens(self) -> int:
        journal: Any = self._journal
        spent = journal.spent() if journal else [("", self.usage.prompt_tokens, self.usage.completion_tokens)]
        return sum(read + written for _, read, written in spent)

    def once(self, measure: Callable[[], float], *name: Any) -> float:
        """What `measure` gave when the run first came here, so that a replay decides as the run did."""
        if (stored := self.recalled(*name)) is None:
            self.remember(stored := str(measure()), *name)
        return float(stored)

    def recalled(self, *name: Any) -> str | None:
        """What the run's folder keeps under this name. Without a folder, nothing is kept."""
        return self._journal.get(digest(self.key, *name)) if self._journal else None

    def remember(self, text: str, *name: Any) -> None:
        """The first text under a name stays."""
        if self._journal:
            self._journal.put(digest(self.key, *name), text)

    def variant(self, prompts: Prompts, demos: Demos | None = None) -> Any:
        """The program with these prompts and demonstrations. It is shared, so it must not be changed."""
        if (found := self._variants.get(key := digest(prompts, demos))) is None:
            if len(self._variants) >= 64:
                self._variants = {}
            found = self._variants[key] = with_prompts(self.program, prompts, demos)
        return found

    def play(self, prompts: Prompts, examples: Iterable[dspy.Example], demos: Demos | None = None) -> list[Rollout]:
        """Results are in the order of the examples, so that two programs' are paired."""
        jobs = [self.start(prompts, example, demos=demos) for example in examples]
        return [job.future.result() for job in jobs]

    def start(
        self, prompts: Prompts, example: dspy.Example, short_look: bool = False, demos: Demos | None = None
    ) -> Episode:
        self.charge()
        scope = self._scope(
            digest(prompts, example.toDict(), short_look, *filter(None, [demos])), short_look=short_look
        )
        return Episode(self.spawn(lambda: self._play(self.variant(prompts, demos), example, scope)), scope)

    def trace(self, program: dspy.Module, example: dspy.Example, name: str) -> Future[Rollout]:
        """Play a program that differs in more than its prompts, and keep its calls. `name` stands for both."""
        self.charge()
        return self.spawn(lambda: self._play(program, example, self.scope(name), traced=True))

    def scope(self, *name: Any) -> Scope:
        """For model calls outside episodes. The name must be unique in the run, and the same when it is replayed."""
        return self._scope(digest(name))

    @contextmanager
    def within(self, scope: Scope, **settings: Any) -> Iterator[None]:
        with dspy.context(disable_history=True, **({"lm": self._lm, "trace": None} | settings)), using(scope=scope):
            yield

    def spawn(self, work: Callable[[], T]) -> Future[T]:
        """Do work on one of the threads. Its failure stops all other work at the next model call."""

        def guarded() -> T:
            try:
                if self._stop.is_set():
                    raise CancelledError
                return work()
            except BaseException as error:
                self.failure = self.failure or (stop_for(error) if isinstance(error, dspy.LMError) else error)
                self._stop.set()
                raise CancelledError from None

        return self._pool.submit(contextvars.copy_context().run, guarded)

    def gather(self, works: Sequence[Callable[[], T]]) -> list[T]:
        """Do several parts of the current scope's work at once. What no free thread takes is done here."""
        outer = current().scope
        assert outer
        outer.turns["gather"] += 1

        def part(index: int) -> T:
            with self.within(outer.part(outer.turns["gather"], index)):
                return works[index]()

        futures = [self.spawn(functools.partial(part, index)) for index in range(len(works))]
        done_here = {index: part(index) for index, future in enumerate(futures) if future.cancel()}
        return [done_here[index] if index in done_here else future.result() for index, future in enumerate(futures)]

    def charge(self) -> None:
        """Count one episode against the budget."""
        if self.left < 1:
            raise RuntimeError("An optimizer tried to play past its budget.")
        self.played += 1

    def _play(self, program: dspy.Module, example: dspy.Example, scope: Scope, traced: bool = False) -> Rollout:
        began, key = time.monotonic(), digest(self.key, scope.name)
        journal = self._journal if isinstance(program, Agent) else None
        if journal and (stored := journal.get(key)):
            record = json.loads(stored)
            prediction, requests = outcome(Trajectory.model_validate(record["trajectory"])), record["requests"]
            calls = [Call(*call) for call in record.get("trace", ())]
            scope.count(reused=record["calls"], reused_tokens=record.get("tokens", 0))
        else:
            prediction, calls = self._call(program, example, scope, traced)
            requests = len(scope.turns)
            if journal and prediction is not None and set(prediction.keys()) == {"trajectory", "reward"}:
                record = {"requests": requests, "calls": scope.calls, "tokens": scope.usage.tokens, "trace": calls}
                record["trajectory"] = prediction.trajectory.model_dump(exclude_defaults=True)
                journal.put(key, json.dumps(record, default=str))

        with self.within(scope.part("metric")):
            score, feedback = self._score(example, prediction)
        cost = scope.usage, requests, time.monotonic() - began
        if trajectory := _trajectory(prediction):
            trajectory = trajectory.abridged()
            prediction = dspy.Prediction(**{**(prediction or {}), "trajectory": trajectory})
        rollout = Rollout(
            key, example, prompts_of(program), score, feedback, trajectory, calls, *cost, prediction, scope.seed
        )
        emit(Played(rollout))
        return rollout

    def _call(self, program: dspy.Module, example: dspy.Example, scope: Scope, traced: bool) -> tuple[Any, list[Call]]:
        trace: list[Any] = []
        try:
            with self.within(scope, trace=trace, adapter=self._adapter):
                prediction = program(**example.inputs())
        except AdapterParseError:
            prediction = None
        names = {id(predictor): name for name, predictor in program.named_predictors()}
        if not _trajectory(prediction):
            return prediction, [Call(names[id(p)], i, o.toDict()) for p, i, o in trace if id(p) in names]
        kept = []
        for predictor in names if traced else ():
            kept += _spread([at for at, call in enumerate(trace) if id(call[0]) == predictor])
        return prediction, [
            Call(names[id(p)], {name: v for name, v in i.items() if not isinstance(v, dspy.History)}, o.toDict())
            for p, i, o in map(trace.__getitem__, sorted(kept))
        ]

    def _score(self, example: dspy.Example, prediction: Any) -> tuple[float, str]:
        if prediction is None:
            return self._failure_score, "A reply could not be parsed."
        result = self._metric(example, prediction)
        score = float(getattr(result, "score", result))
        if not math.isfinite(score):
            raise BadInput(f"The metric returned {score} for {example}. It must return a finite number.")
        return score, str(getattr(result, "feedback", None) or "")


def _spread(places: list[int]) -> list[int]:
    """At most `TRACED`, evenly spaced and with the last among them."""
    return places[::-1][:: max(1, math.ceil(len(places) / TRACED))]


def _trajectory(prediction: Any) -> Trajectory | None:
    found = getattr(prediction, "trajectory", None)
    return found if isinstance(found, Trajectory) else None


def _two_arguments(metric: Metric) -> Metric:
    """Fill in whichever of `trace`, `pred_name` and `pred_trace` the metric requires."""
    parameters = inspect.signature(metric).parameters.values()
    required = sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    return lambda example, prediction: metric(example, prediction, *[None] * (required - 2))
