"""The one path by which programs are played: it counts the budget, reuses finished work and emits events."""

import contextvars
import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import dspy
from dspy.utils.exceptions import AdapterParseError, ContextWindowExceededError

from ...envs.errors import BadInput
from ...programs import Agent, Refused, RunStopped, Trajectory, Usage
from ...programs.agents.agent import fitted
from ...programs.runtime.calls import identity, route_calls
from ...programs.runtime.context import current, using
from ...programs.runtime.digest import digest
from ...programs.runtime.failures import Overflow, cause_of, stop_for
from ...programs.runtime.instructions import Demos, Prompts, prompts_of, with_prompts
from ...programs.runtime.memory import Memory, Shared
from ...programs.runtime.scope import Scope
from .attempts import WATCHING, Witness, run, thinned, watch
from .candidates import fingerprint, structure_of
from .events import Played, emit
from .failing import UNPARSED, Failures, example_key
from .rollout import Rollout
from .scoring import Metric, Scorer
from .settings import Common

RECORDED = ("temperature", "max_tokens", "top_p", "top_k", "reasoning_effort")


class Pending(Future[Rollout]):
    """A rollout counts, towards `max_errors` and the range of scores, when the optimizer's own thread collects it."""

    def __init__(self, enter: Callable[[Rollout], None] | None, owner: threading.Thread) -> None:
        super().__init__()
        self._enter, self._owner = enter, owner

    def result(self, timeout: float | None = None) -> Rollout:
        rollout = self.peek(timeout)
        if self._enter and threading.current_thread() is self._owner:
            enter, self._enter = self._enter, None
            enter(rollout)
        return rollout

    def peek(self, timeout: float | None = None) -> Rollout:
        """Wait for it, without collecting it."""
        return super().result(timeout)


class Episode(NamedTuple):
    """One that has been started."""

    future: Pending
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
        failures: Failures | None = None,
        usage: Usage | None = None,
    ) -> None:
        route_calls()
        self.program = program.deepcopy()
        for name, predictor in self.program.named_predictors():
            vars(predictor)["role"] = name  # its calls are counted under this name
        self.budget, self.played, self.usage = budget, 0, usage or Usage()
        self.models = {name: p.lm or dspy.settings.lm for name, p in self.program.named_predictors()}
        self.key = digest(
            type(program).__qualname__,
            [(p.demos, p.config, p.signature and p.signature.dump_state()["fields"]) for p in program.predictors()],
            [(m.window, m.max_steps) for _, m in self.program.named_sub_modules() if isinstance(m, Agent)],
            [identity(lm) for lm in self.models.values() if lm],
            inference_seed,
            reuse,
            *structure_of(self.program),
        )
        self.failures, self._scorer, self._owner = failures or Failures(), Scorer(metric), threading.current_thread()
        self._start = fingerprint(self.program)
        # These call copies of their predictors, and count their failures on themselves, so each episode gets its own.
        self._retries = any(isinstance(m, dspy.BestOfN | dspy.Refine) for _, m in self.program.named_sub_modules())
        self._journal: Memory | None = current().journal
        self._stop = threading.Event()
        self.failure: BaseException | None = None  # what stopped the threads
        common = current().common
        self._lm, self._adapter = dspy.settings.lm, dspy.settings.adapter  # a rival sets others for itself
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
            failures=Failures(settings.max_errors, settings.failure_score),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._stop.set()
        self._pool.shutdown(wait=kind is None)  # work that has not begun sees the stop, and ends at once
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

    def start(self, prompts: Prompts, example: dspy.Example, demos: Demos | None = None) -> Episode:
        # `False` is part of the name under which journals hold an episode's sampled replies.
        scope = self._scope(digest(prompts, example.toDict(), False, *filter(None, [demos])))
        return Episode(self._begin(lambda: self.variant(prompts, demos), example, scope), scope)

    def trace(self, program: dspy.Module, example: dspy.Example, name: str) -> Pending:
        """Play a program that differs in more than its prompts, and keep its calls. `name` stands for both."""
        return self._begin(lambda: program, example, self.scope(name), traced=True)

    def rescored(self, rollout: Rollout, example: dspy.Example) -> Rollout:
        """The same call, judged by another example with the same inputs."""
        again = replace(rollout, example=example)
        if rollout.prediction is not None:
            self._score(again, self.program, self.scope(rollout.key, example))
        return again

    def scope(self, *name: Any) -> Scope:
        """For model calls outside episodes. The name must be unique in the run, and the same when it is replayed."""
        return self._scope(digest(name))

    @contextmanager
    def within(self, scope: Scope, **settings: Any) -> Iterator[None]:
        with dspy.context(disable_history=True, **({"lm": self._lm, "trace": None} | settings)), using(scope=scope):
            yield

    def spawn[T](self, work: Callable[[], T], future: Future[T] | None = None) -> Future[T]:
        """Do work on one of the threads. Its failure stops all other work at the next model call."""
        outcome = future or Future[T]()

        def guarded() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    if self._stop.is_set():
                        raise CancelledError
                    outcome.set_result(work())
                except BaseException as error:
                    self.failure = self.failure or (stop_for(error) if isinstance(error, dspy.LMError) else error)
                    self._stop.set()
                    outcome.set_exception(CancelledError())

        contextvars.Context().run(self._pool.submit, contextvars.copy_context().run, guarded)
        return outcome

    def gather[T](self, works: Sequence[Callable[[], T]]) -> list[T]:
        """Do several parts of the current scope's work at once. What no free thread takes is done here."""
        outer = current().scope
        assert outer
        turn = outer.turn("gather")

        def part(index: int) -> T:
            with self.within(outer.part(turn, index)):
                return works[index]()

        futures = [self.spawn(functools.partial(part, index)) for index in range(len(works))]
        done_here = {index: part(index) for index, future in enumerate(futures) if future.cancel()}
        return [done_here[index] if index in done_here else future.result() for index, future in enumerate(futures)]

    def charge(self) -> None:
        """Count one episode against the budget."""
        if self.left < 1:
            raise RuntimeError("An optimizer tried to play past its budget.")
        self.played += 1

    def _begin(self, make: Callable[[], Any], example: dspy.Example, scope: Scope, traced: bool = False) -> Pending:
        def enter(rollout: Rollout) -> None:
            program = fingerprint(make()) if rollout.failed else ""
            self.failures.enter(rollout, example_key(rollout), program, program == self._start)

        self.charge()
        pending = Pending(enter, self._owner)
        self.spawn(lambda: self._play(make(), example, scope, traced), pending)
        return pending

    def _play(self, program: dspy.Module, example: dspy.Example, scope: Scope, traced: bool) -> Rollout:
        """Always afresh, from the journal's replies, since the program, its world or the metric may have changed."""
        began, key, is_agent = time.monotonic(), digest(self.key, scope.name), isinstance(program, Agent)
        rollout = Rollout(key, example, prompts_of(program), self.failures.score, "", None, (), scope.usage, 0, 0.0)
        trace, callbacks = [], dspy.settings.callbacks
        scope.witness = Witness(histories=not is_agent) if traced or not is_agent else None
        if self._retries:
            program, callbacks = program.deepcopy(), [*callbacks, WATCHING]
        elif scope.witness:
            watch(program)
        with _failing(rollout, scope), self.within(scope, trace=trace, adapter=self._adapter, callbacks=callbacks):
            rollout.prediction = run(program, example)
        witness, scope.witness = scope.witness, None
        rollout.attempts, rollout.requests = witness.attempts(trace) if witness else (), len(scope.turns)
        if isinstance(trajectory := getattr(rollout.prediction, "trajectory", None), Trajectory):
            rollout.trajectory, rollout.attempts = trajectory.abridged(), thinned(rollout.attempts)
        rollout.trace = [attempt.call for attempt in rollout.attempts if attempt.kept]
        if rollout.prediction is None:
            # `dspy.BestOfN` returns None when all its attempts have failed.
            unparsed = any(attempt.unparsed is not None for attempt in rollout.attempts)
            rollout.error = rollout.error or (UNPARSED if unparsed else "The program returned None.")
            rollout.feedback = rollout.error
        else:
            self._score(rollout, program, scope)
            if rollout.trajectory:
                rollout.prediction = dspy.Prediction(**{**rollout.prediction, "trajectory": rollout.trajectory})
        rollout.seconds, rollout.inference_seed = time.monotonic() - began, scope.seed
        emit(Played(rollout))
        return rollout

    def _score(self, rollout: Rollout, program: dspy.Module, scope: Scope) -> None:
        def advice(name: str) -> str:
            predictors = dict(program.named_predictors())
            calls = [(predictors.get(each), inputs, dspy.Prediction(**out)) for each, inputs, out in rollout.trace]
            own = [call for call in calls if call[0] is predictors.get(name)]
            asking = replace(scope.part("metric", name), usage=Usage(), stops=[], stop=threading.Event())
            with _failing(replace(rollout), asking), self.within(asking, adapter=self._adapter):
                return self._scorer.advice(rollout.example, rollout.prediction, calls, name, own)
            return ""

        rollout.error = ""
        with _failing(rollout, scope, "In the metric, "), self.within(scope.part("metric"), adapter=self._adapter):
            rollout.score, rollout.feedback = self._scorer.score(rollout.example, rollout.prediction)
            rollout.advice = functools.cache(advice) if self._scorer.advises else rollout.advice
        if rollout.failed:
            rollout.score, rollout.feedback = self.failures.score, rollout.error


@contextmanager
def _failing(rollout: Rollout, scope: Scope, where: str = "") -> Iterator[None]:
    """An exception inside is this example's failure, unless it ends the whole run. So does one that was caught."""
    try:
        yield
    except AdapterParseError as error:
        rollout.error = f"{where}{error.adapter_name} could not parse a reply." if where else UNPARSED
    except (ContextWindowExceededError, Overflow, Refused) as error:
        rollout.error = f"{where}{stop_for(error) if isinstance(error, dspy.LMError) else error}"
    except BadInput, RunStopped, CancelledError, dspy.LMError:
        raise
    except BaseExceptionGroup as errors:  # from a group of tasks
        if not scope.stops and not isinstance(errors, Exception):
            raise errors.exceptions[0] from None
        rollout.error = f"{where}{cause_of(errors.exceptions[0])}."
    except Exception as error:
        rollout.error = f"{where}{cause_of(error)}."
    if scope.stops:
        raise scope.stops[0]
    if scope.stop.is_set():
        raise CancelledError
