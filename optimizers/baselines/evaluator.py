"""Lets DSPy's own optimizers play through `Rollouts`, so that they share its budget, journal and events."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from ...programs import Trajectory, Usage
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import prompts_of
from ..core.candidates import Candidate, adopted, fingerprint
from ..core.events import Best, CycleBegan, Judged, emit
from ..core.rollout import Rollout
from ..core.rollouts import Pending, Rollouts


class SearchOver(BaseException):
    """Ends a rival's search. DSPy would score an ordinary exception as 0."""


class Evaluator(BaseCallback):
    """A program is played and charged once on the same inputs, however often or however many threads ask for it.

    As a callback it watches `dspy.Evaluate`, and so knows the best program on the validation examples so far.
    """

    def __init__(
        self, rollouts: Rollouts, examples: Sequence[dspy.Example], valset: Sequence[dspy.Example], seed: int
    ) -> None:
        self.rollouts, self.valset, self.seed = rollouts, valset, seed
        self.best = rollouts.program
        self.lineage: list[Candidate] = []
        self.rated: dict[str, list[Rollout]] = {}  # on the validation examples, by fingerprint
        self._examples = {digest(dict(example.inputs())): example for example in examples}
        self._played: dict[str, Pending] = {}
        self._rescored: dict[str, Rollout] = {}
        self._evaluating: dict[str, Any] = {}
        self._lock = threading.Lock()

    def student(self) -> Any:
        """The program that the rival is given. It has no models of its own, and its copies' calls come back here."""
        program: Any = self.rollouts.program.deepcopy()
        program.set_lm(None)
        program.forward = lambda **inputs: self._forward(dspy.settings.caller_modules[-1], inputs)
        return program

    def judged(self, example: dspy.Example, prediction: dspy.Prediction) -> Rollout:
        """The rollout behind a prediction of the student's."""
        return self._as(example, vars(prediction)["_rapoa_key"])

    def score(self, rollout: Rollout) -> float:
        return self.rollouts.failures.score if rollout.failed else rollout.score

    def mean(self, program: dspy.Module) -> float | None:
        """On the validation examples, if it has played them all."""
        played = self.rated.get(fingerprint(program))
        return fmean(map(self.score, played)) if played else None

    def play(self, program: dspy.Module, examples: Sequence[dspy.Example]) -> list[Rollout]:
        """A batch that does not fit is not begun: which of its episodes were played would depend on timing."""
        keys = self._keys(program, examples)
        if len(set(keys) - self._played.keys()) > self.rollouts.left:
            raise SearchOver
        for key, example in zip(keys, examples, strict=True):
            self._start(program, example, key)
        self.collect(keys)
        return [self._as(example, key) for key, example in zip(keys, examples, strict=True)]

    def collect(self, keys: Iterable[str] | None = None) -> None:
        """Of these episodes or of all, in an order that does not depend on the rival's threads."""
        try:
            for key in sorted(self._played) if keys is None else keys:
                self._played[key].result()
        except Exception as error:
            self.rollouts.failure = self.rollouts.failure or error
            raise SearchOver from None

    def on_evaluate_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if "forward" in vars(program := inputs["program"]):  # and not one that a metric evaluates
            self.play(program, inputs.get("devset") or instance.devset)
            self._evaluating[call_id] = program

    def on_evaluate_end(self, call_id: str, outputs: Any, exception: Any = None) -> None:
        if (program := self._evaluating.pop(call_id, None)) is not None and outputs is not None:
            self.rate(program)

    def keep(self, program: dspy.Module) -> None:
        self.best = adopted(self.rollouts.program, program)

    def rate(self, program: dspy.Module) -> None:
        """Enter a program in the lineage, once it has played all the validation examples."""
        if fingerprint(program) in self.rated or not self._played.keys() >= {*self._keys(program, self.valset)}:
            return
        best = self.mean(self.best)
        played = self.rated[fingerprint(program)] = self.play(program, self.valset)
        score = fmean(map(self.score, played))
        better = best is None or score > best
        if best is not None:
            number, demos = len(self.lineage) + 1, sum(len(each.demos) for each in program.predictors())
            notes = {"change": f"With {demos} demonstrations."} if demos else {}
            reason = f"{score:.3f} on {len(played)} validation examples, against {best:.3f}."
            verdict = "accepted" if better else "rejected"
            candidate = Candidate(number, prompts_of(self.best), prompts_of(program), notes, Usage(), verdict, reason)
            candidate.number, candidate.statistics = number, {"score": score}
            self.lineage.append(candidate)
            emit(CycleBegan(number))
            emit(Judged(candidate, played))
        if better:
            self.keep(program)
        emit(Best(prompts_of(self.best), self.mean(self.best) or 0.0, self.best))

    def _as(self, example: dspy.Example, key: str) -> Rollout:
        """Examples with the same inputs share a call, but each is scored by its own labels."""
        rollout = self._played[key].peek()
        if example is rollout.example or digest(example) == digest(rollout.example):
            return rollout
        if (own := digest(key, example)) not in self._rescored:
            self._rescored[own] = self.rollouts.rescored(rollout, example)
        return self._rescored[own]

    def _start(self, candidate: dspy.Module, example: dspy.Example, key: str) -> Pending:
        with self._lock:
            if key not in self._played:
                if self.rollouts.left < 1:
                    raise SearchOver
                self._played[key] = self.rollouts.trace(self._playable(candidate), example, key)
        return self._played[key]

    def _forward(self, candidate: dspy.Module, inputs: dict[str, Any]) -> dspy.Prediction:
        key = self._key(fingerprint(candidate), _sampling(candidate), inputs)
        try:
            rollout = self._start(candidate, self._examples[digest(inputs)], key).peek()
        except Exception as error:  # the run has failed, and leaving `Rollouts` will say why
            self.rollouts.failure = self.rollouts.failure or error
            raise SearchOver from None
        # A rival learns only from calls in the trace, so that of a failed episode holds the replies that did not parse.
        unparsed = [a.call._replace(outputs={"unparsed_reply": a.unparsed}) for a in rollout.attempts if a.unparsed]
        predictors = dict(candidate.named_predictors())
        if dspy.settings.trace is not None:
            dspy.settings.trace.extend(
                (predictors[name], dict(given), dspy.Prediction(**outputs))
                for name, given, outputs in [*rollout.trace, *unparsed * rollout.failed]
                if name in predictors
            )
        answer: Any = {} if rollout.prediction is None else rollout.prediction
        outputs = answer.items() if isinstance(answer, dspy.Example | Mapping) else [("output", answer)]
        # SIMBA would show its model the trajectory once more, beside the trace and the feedback.
        prediction = dspy.Prediction(**{str(name): v for name, v in outputs if not isinstance(v, Trajectory)})
        vars(prediction)["_rapoa_key"] = key
        return prediction

    def _playable(self, candidate: dspy.Module) -> dspy.Module:
        program = adopted(self.rollouts.program, candidate)
        for (name, predictor), sampling in zip(program.named_predictors(), _sampling(candidate), strict=True):
            predictor.lm = self.rollouts.models[name]
            predictor.config = predictor.config | sampling
        return program

    def _keys(self, program: dspy.Module, examples: Sequence[dspy.Example]) -> list[str]:
        name, sampling = fingerprint(program), _sampling(program)
        return [self._key(name, sampling, dict(example.inputs())) for example in examples]

    def _key(self, name: str, sampling: list[dict[str, Any]], inputs: dict[str, Any]) -> str:
        return digest(name, inputs, sampling, any(sampling) and self.seed)


def _sampling(program: dspy.Module) -> list[dict[str, Any]]:
    """How a rival wants each predictor's replies to vary. SIMBA says so by giving them a model."""
    wanted = ("temperature", "rollout_id")
    return [{name: p.lm.kwargs.get(name) for name in wanted} if p.lm else {} for p in program.predictors()]
