"""Lets DSPy's own optimizers play through `Rollouts`, so that they share its budget, journal and events."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from statistics import fmean
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError

from ...programs import Trajectory, Usage
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import prompts_of
from ..core.candidates import Candidate, adopted, fingerprint
from ..core.events import Best, CycleBegan, Judged, emit
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts


class OutOfEpisodes(BaseException):
    """Ends a rival's search. DSPy would score an ordinary exception as 0."""


class Arena(BaseCallback):
    """A program is played and charged once on an example, however often or however many threads ask for it.

    As a callback it watches `dspy.Evaluate`, and so knows the best program on the validation examples so far.
    """

    def __init__(
        self, rollouts: Rollouts, examples: Sequence[dspy.Example], valset: Sequence[dspy.Example], seed: int
    ) -> None:
        self.rollouts, self.valset, self.seed = rollouts, valset, seed
        self.best, self.best_score = rollouts.program, None
        self.lineage: list[Candidate] = []
        self._examples = {digest(example.inputs().toDict()): example for example in examples}
        self._played: dict[str, Future[Rollout]] = {}
        self._evaluating: dict[str, Any] = {}
        self._rated: set[str] = set()
        self._lock = threading.Lock()

    def student(self) -> Any:
        """The program that the rival is given. It has no models of its own, and its calls come back here."""
        program, kind = self.rollouts.program.deepcopy(), type(self.rollouts.program)
        program.set_lm(None)
        # Some optimizers show the program's source to their model, and find it by these names.
        source = {name: getattr(kind, name, None) for name in ("__module__", "__qualname__", "__firstlineno__")}
        forward = {"forward": lambda candidate, **inputs: self._forward(candidate, inputs)}
        program.__class__ = type(kind.__name__, (kind,), source | forward)
        return program

    def rollout(self, prediction: dspy.Prediction) -> Rollout:
        return self._played[vars(prediction)["_rapoa_key"]].result()

    def on_evaluate_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        """A batch that does not fit is not begun: which of its episodes were played would depend on timing."""
        program, batch = inputs["program"], inputs.get("devset") or instance.devset
        if (
            len({self._key(program, each.inputs().toDict()) for each in batch} - self._played.keys())
            > self.rollouts.left
        ):
            raise OutOfEpisodes
        self._evaluating[call_id] = program

    def on_evaluate_end(self, call_id: str, outputs: Any, exception: Any = None) -> None:
        if (program := self._evaluating.pop(call_id, None)) is not None and outputs is not None:
            self.rate(program)

    def rate(self, program: dspy.Module) -> None:
        """Enter a program in the lineage, once it has played all the validation examples."""
        found = [self._played.get(self._key(program, each.inputs().toDict())) for each in self.valset]
        played = [future.result() for future in found if future]
        if len(played) < len(found) or fingerprint(program) in self._rated:
            return
        self._rated.add(fingerprint(program))
        score = fmean(rollout.score for rollout in played)
        better = self.best_score is None or score > self.best_score
        if self.best_score is not None:
            number, demos = len(self.lineage) + 1, sum(len(each.demos) for each in program.predictors())
            notes = {"change": f"With {demos} demonstrations."} if demos else {}
            reason = f"{score:.3f} on {len(played)} validation seeds, against {self.best_score:.3f}."
            verdict = "accepted" if better else "rejected"
            candidate = Candidate(number, prompts_of(self.best), prompts_of(program), notes, Usage(), verdict, reason)
            candidate.number, candidate.statistics = number, {"score": score}
            self.lineage.append(candidate)
            emit(CycleBegan(number))
            emit(Judged(candidate, played))
        if better:
            self.keep(program)
            self.best_score = score
        emit(Best(prompts_of(self.best), self.best_score or 0.0, self.best))

    def keep(self, program: dspy.Module) -> None:
        self.best = adopted(self.rollouts.program, program)

    def _forward(self, candidate: dspy.Module, inputs: dict[str, Any]) -> dspy.Prediction:
        key = self._key(candidate, inputs)
        with self._lock:
            if key not in self._played:
                if self.rollouts.left < 1:
                    raise OutOfEpisodes
                self._played[key] = self.rollouts.trace(self._playable(candidate), self._examples[digest(inputs)], key)
        try:
            rollout = self._played[key].result()
        except Exception:  # the run has failed, and leaving `Rollouts` will say why
            raise OutOfEpisodes from None
        predictors = dict(candidate.named_predictors())
        if dspy.settings.trace is not None:
            dspy.settings.trace.extend(
                (predictors[name], dict(i), dspy.Prediction(**o)) for name, i, o in rollout.trace
            )
        # SIMBA would show its model the trajectory once more, beside the trace and the feedback.
        outputs = (rollout.prediction or {}).items()
        prediction = dspy.Prediction(**{name: value for name, value in outputs if not isinstance(value, Trajectory)})
        vars(prediction)["_rapoa_key"] = key
        return prediction

    def _playable(self, candidate: dspy.Module) -> dspy.Module:
        program = adopted(self.rollouts.program, candidate)
        for (name, predictor), sampling in zip(program.named_predictors(), _sampling(candidate), strict=True):
            predictor.lm = self.rollouts.models[name]
            predictor.config = predictor.config | sampling
        return program

    def _key(self, program: dspy.Module, inputs: dict[str, Any]) -> str:
        sampling = _sampling(program)
        return digest(fingerprint(program), inputs, sampling, any(sampling) and self.seed)


def _sampling(program: dspy.Module) -> list[dict[str, Any]]:
    """How a rival wants each predictor's replies to vary. SIMBA says so by giving them a model."""
    wanted = ("temperature", "rollout_id")
    return [{name: p.lm.kwargs.get(name) for name in wanted} if p.lm else {} for p in program.predictors()]


class ForgivingAdapter(dspy.XMLAdapter):
    """For rivals' own questions. A reply without the tags is taken whole, where DSPy would lose the proposal."""

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        try:
            return super().parse(signature, completion)
        except AdapterParseError:
            fields = signature.output_fields
            if any(field.annotation is not str for field in fields.values()):
                raise
            return {name: completion.rpartition(f"<{name}>")[2].partition(f"</{name}>")[0].strip() for name in fields}
