"""Decides what an agent is shown of its history. All its state is in the steps, so an episode can be replayed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import dspy
from dspy.utils.exceptions import ContextWindowExceededError
from pydantic import BaseModel, Field

from ...envs.errors import BadInput
from ...prompts import load
from ..records import Step, View
from ..runtime import encoders
from ..runtime.context import using
from ..runtime.tokens import count
from .exchanges import exchanges
from .guidelines import COMPRESSORS, GuidelineAdapter, fault_of, result_of

Kind = Literal["none", "history", "observation", "both", "fifo", "retrieval", "llmlingua"]
LEFT_OUT = "The earlier turns are summarized."
EVERYTHING = 1_000_000  # as an agent's history


class Decider(Protocol):
    """An agent, with a predictor for each of its compressors."""

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]: ...


class Compression(BaseModel, extra="forbid", frozen=True):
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
        before = (past[-1].view if past else None) or View()
        start, summaries, refined = before.start, before.summaries, None

        def scene(at: int) -> str:
            if at == len(past):
                return refined or seen.scene
            return ((view := past[at].view) and view.refined) or past[at].scene

        def written(turns: range, pending: bool = False) -> str:
            """Turn n is step n's action with the scene that follows it. The first comes with the opening scene."""
            lines = [f"USER: {scene(0)}"] * (turns.start == 0)
            for turn in turns:
                lines += ["ASSISTANT: " + f"{past[turn].plan}\n{past[turn].action}".strip(), f"USER: {scene(turn + 1)}"]
            return "\n".join(lines[:-1] if pending and turns else lines)

        with exchanges(past) as calls:
            if past and self._handles("observation") and count(seen.scene) > self.observation_threshold:
                context = [*summaries[-1:] * self.summary_for_observations, written(range(start, len(past)), True)]
                inputs = {"task": mission, "history": "\n\n".join(context), "observation": seen.scene}
                refined = self._shorten(agent, "observation_compressor", inputs, seen.scene) or None
            end = len(past) - self.preserved
            if self._handles("history") and end > start and len(past) - start + 1 >= self.interval:
                latest, old = "".join(summaries[-1:]), written(range(start, end))
                if count(latest) + count(old) > self.history_threshold:
                    inputs = {"task": mission, "prev_summary": latest, "history": old}
                    if summary := self._shorten(agent, "history_compressor", inputs, f"{latest}\n{old}".strip()):
                        start, summaries = end, (*summaries * (self.rule == "accumulate"), summary)

            kept = self._kept(range(start, len(past)), lambda turn: written(range(turn, turn + 1)))
            shown = [LEFT_OUT if summaries else scene(0), *(scene(turn + 1) for turn in kept)]
            turns = [past[turn].model_copy(update={"scene": text}) for turn, text in zip(kept, shown, strict=False)]
            told = "\n\n".join([mission, *(f"<HISTORY_SUMMARY>\n{each}\n</HISTORY_SUMMARY>" for each in summaries)])
            decision = agent.decide(told, seen.model_copy(update={"scene": shown[-1]}), turns)
        return {**decision, "view": View(start=start, summaries=summaries, refined=refined, calls=tuple(calls))}

    def _handles(self, part: str) -> bool:
        return (self.prunes if self.kind == "llmlingua" else self.kind) in (part, "both")

    def _shorten(self, agent: Decider, compressor: str, inputs: Mapping[str, str], whole: str) -> str:
        """Empty if the compressor gives nothing or cannot read that much. The agent then goes on uncompressed."""
        if self.kind == "llmlingua":
            return encoders.prune(whole, self.keep_rate, self.pruner).strip()
        adapter = GuidelineAdapter(self.system, temperature=self.temperature, max_tokens=self.reply_tokens)
        try:
            with dspy.context(adapter=adapter), using(compressor=compressor):
                return result_of(compressor, getattr(agent, compressor)(**inputs).reply)
        except ContextWindowExceededError:
            return ""

    def _kept(self, turns: range, text: Callable[[int], str]) -> Sequence[int]:
        if self.kind == "fifo":
            return turns[-self.turns :]
        if self.kind != "retrieval" or len(turns) <= self.turns:
            return turns
        last = encoders.embed(text(turns[-1]), self.embedder)
        nearest = sorted(turns[:-1], key=lambda turn: -float(last @ encoders.embed(text(turn), self.embedder)))
        return [*sorted(nearest[: self.turns - 1]), turns[-1]]


def compressed(agent: Any, kind: Kind = "history", guidelines: Mapping[str, str] | None = None, **settings: Any) -> Any:
    """A copy of an agent whose context is compressed. `guidelines` are by compressor, and default to the naive ones.

    The agent keeps its own limit on history, so give it a long one. `settings` are the fields of `Compression`.
    """
    compression = Compression(kind=kind, **settings)
    if not agent.window and (kind in ("fifo", "retrieval") or compression._handles("history")):
        raise BadInput("This agent keeps no history, so there is none to compress. Give it a `history`.")
    copy = agent.deepcopy()
    copy.compress(compression)
    for name, guideline in (guidelines or {}).items():
        if name not in compression.compressors:
            raise BadInput(f"There is a guideline for {name}, which {kind} compression does not use.")
        if fault := fault_of(name, guideline):
            raise BadInput(f"The guideline of the {name.replace('_', ' ')} cannot be used. {fault}")
        getattr(copy, name).signature = COMPRESSORS[name][0].with_instructions(guideline)
    return copy
