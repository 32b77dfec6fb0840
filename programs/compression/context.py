"""Decides what an agent is shown of its history. All its state is in the steps, so an episode can be replayed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, Unpack

import dspy
from dspy.utils.exceptions import ContextWindowExceededError
from pydantic import BaseModel, Field, ValidationError

from ...envs.errors import BadInput
from ...prompts import load
from ..records import Step, Trajectory, View
from ..runtime import encoders
from ..runtime.context import using
from ..runtime.tokens import count
from .exchanges import conversations, exchanges
from .guidelines import COMPRESSORS, HISTORY, OBSERVATION, Compressed, GuidelineAdapter, check, replaced, result_of

Kind = Literal["none", "history", "observation", "both", "fifo", "retrieval", "llmlingua"]
LEFT_OUT = "The earlier turns are summarized."
EVERYTHING = 1_000_000  # as an agent's history


class Decider(Protocol):
    """An agent, with a predictor for each of its compressors."""

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]: ...


class CompressionOptions(TypedDict, total=False):
    """`Compression` as keywords, so that editors complete them."""

    history_threshold: int
    observation_threshold: int
    preserved: int
    rule: Literal["reset", "accumulate"]
    interval: int
    turns: int
    prunes: Literal["history", "observation", "both"]
    keep_rate: float
    summary_for_observations: bool
    temperature: float
    reply_tokens: int
    system: str
    embedder: str
    pruner: str


class Compression(BaseModel, extra="forbid", frozen=True):
    """How an agent's context is shortened."""

    kind: Kind = "history"
    history_threshold: int = Field(default=4096, ge=-1)  # tokens of the summary and the old turns; -1 is always
    observation_threshold: int = Field(default=1024, ge=-1)
    preserved: int = Field(default=1, ge=0)  # the last turns, which a summary leaves as they are
    rule: Literal["reset", "accumulate"] = "reset"  # whether earlier summaries stay in view
    interval: int = Field(default=-1, ge=-1)  # the shortest segment that is summarized, in turns with the opening
    turns: int = Field(default=5, ge=1)  # kept by FIFO and retrieval
    prunes: Literal["history", "observation", "both"] = "history"  # LLMLingua's work
    keep_rate: float = Field(default=0.3, gt=0, le=1)
    summary_for_observations: bool = False
    temperature: float = Field(default=0, ge=0)
    reply_tokens: int = Field(default=2048, ge=1)  # of a compressor, unless its model sets max_tokens
    system: str = Field(default_factory=lambda: load("acon/system"))
    embedder: str = encoders.EMBEDDER
    pruner: str = encoders.PRUNER

    @property
    def compressors(self) -> list[str]:
        """The predictors that it needs."""
        return [name for name in COMPRESSORS if self.kind in ("both", name.removesuffix("_compressor"))]

    def prepare(self) -> None:
        """Load what a baseline needs, so that a missing extra shows before any model call."""
        if self.kind == "retrieval":
            encoders.embedder(self.embedder)
        elif self.kind == "llmlingua":
            encoders.pruner(self.pruner)

    def decide(self, agent: Decider, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        """The agent's decision on its compressed context, with the record of what it was shown."""
        view, steps, at = _view_before(past, len(past)), [*past, seen], len(past)
        start, summaries, refined = view.start, view.summaries, None
        with exchanges(past) as calls:
            if past and self._handles("observation") and count(seen.scene) > self.observation_threshold:
                refined = self.shorten(agent, OBSERVATION, self.inputs(OBSERVATION, mission, steps, at)) or None
            steps[at] = seen.model_copy(update={"view": View(refined=refined)})
            if self._handles("history") and at - self.preserved > start and at - start + 1 >= self.interval:
                inputs = self.inputs(HISTORY, mission, steps, at)
                due = count(inputs["prev_summary"]) + count(inputs["history"]) > self.history_threshold
                if due and (summary := self.shorten(agent, HISTORY, inputs)):
                    start, summaries = at - self.preserved, (*summaries * (self.rule == "accumulate"), summary)

            kept = self._kept(range(start, at), lambda turn: _written(steps, range(turn, turn + 1)))
            shown = [LEFT_OUT if summaries else _scene(steps[0]), *(_scene(steps[turn + 1]) for turn in kept)]
            turns = [past[turn].model_copy(update={"scene": text}) for turn, text in zip(kept, shown, strict=False)]
            told = "\n\n".join([mission, *(f"<HISTORY_SUMMARY>\n{each}\n</HISTORY_SUMMARY>" for each in summaries)])
            decision = agent.decide(told, seen.model_copy(update={"scene": shown[-1]}), turns)
        return {**decision, "view": View(start=start, summaries=summaries, refined=refined, calls=tuple(calls))}

    def inputs(self, compressor: str, mission: str, steps: Sequence[Step], at: int) -> dict[str, str]:
        """What fills a compressor's slots before the step `at` is decided."""
        view = _view_before(steps, at)
        if compressor == HISTORY:
            old = _written(steps, range(view.start, at - self.preserved))
            return {"task": mission, "prev_summary": "".join(view.summaries[-1:]), "history": old}
        context = [*view.summaries[-1:] * self.summary_for_observations, _written(steps, range(view.start, at), True)]
        return {"task": mission, "history": "\n\n".join(context), "observation": steps[at].scene}

    def calls(self, trajectory: Trajectory) -> list[Compressed]:
        """Each call of a compressor in an episode that was played with these settings."""
        steps, found = trajectory.steps, []
        for at, call, said in conversations(steps):
            if not call.by_agent:
                inputs = self.inputs(call.role, steps[at].mission or trajectory.mission, steps, at)
                found.append(Compressed(call.role, at, inputs, result_of(call.role, said[-1][1])))
        return found

    def shorten(self, agent: Decider, compressor: str, inputs: Mapping[str, str]) -> str:
        """Empty if the compressor gives nothing or cannot read that much. The agent then goes on uncompressed."""
        if self.kind == "llmlingua":
            return encoders.prune(replaced(inputs), self.keep_rate, self.pruner).strip()
        adapter = GuidelineAdapter(self.system, temperature=self.temperature, max_tokens=self.reply_tokens)
        try:
            with dspy.context(adapter=adapter), using(compressor=compressor):
                return result_of(compressor, getattr(agent, compressor)(**inputs).reply)
        except ContextWindowExceededError:
            return ""

    def _handles(self, part: str) -> bool:
        return (self.prunes if self.kind == "llmlingua" else self.kind) in (part, "both")

    def _kept(self, turns: range, text: Callable[[int], str]) -> Sequence[int]:
        if self.kind == "fifo":
            return turns[-self.turns :]
        if self.kind != "retrieval" or len(turns) <= self.turns:
            return turns
        last = encoders.embed(text(turns[-1]), self.embedder)
        nearest = sorted(turns[:-1], key=lambda turn: -float(last @ encoders.embed(text(turn), self.embedder)))
        return [*sorted(nearest[: self.turns - 1]), turns[-1]]


def _view_before(steps: Sequence[Step], at: int) -> View:
    return (steps[at - 1].view if at else None) or View()


def _scene(step: Step) -> str:
    return (step.view and step.view.refined) or step.scene


def _written(steps: Sequence[Step], turns: range, pending: bool = False) -> str:
    """Turn n is step n's action with the scene that follows it. The first comes with the opening scene."""
    lines = [f"USER: {_scene(steps[0])}"] * (turns.start == 0)
    for turn in turns:
        reply = f"{steps[turn].plan}\n{steps[turn].action}".strip()
        lines += [f"ASSISTANT: {reply}", f"USER: {_scene(steps[turn + 1])}"]
    return "\n".join(lines[:-1] if pending and turns else lines)


def compressed(
    agent: Any,
    kind: Kind = "history",
    guidelines: Mapping[str, str] | None = None,
    **settings: Unpack[CompressionOptions],
) -> Any:
    """A copy of an agent whose context is compressed. `guidelines` are by compressor, and default to the naive ones.

    The agent keeps its own limit on history, so give it a long one. `settings` are the fields of `Compression`.
    """
    try:
        compression = Compression(kind=kind, **settings)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise BadInput(f"Bad compression setting {error['loc'][0]}: {error['msg']}.") from None
    if not agent.window and (kind in ("fifo", "retrieval") or compression._handles("history")):
        raise BadInput("This agent keeps no history, so there is none to compress. Give it a `history`.")
    copy = agent.deepcopy()
    copy.compress(compression)
    for name, guideline in (guidelines or {}).items():
        if name not in compression.compressors:
            raise BadInput(f"There is a guideline for {name}, which {kind} compression does not use.")
        check(name, guideline)
        getattr(copy, name).signature = COMPRESSORS[name][0].with_instructions(guideline)
    return copy
