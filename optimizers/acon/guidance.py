"""ACON's questions: what compression lost, what it could still drop, and a guideline that says so."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...programs.compression.exchanges import conversations
from ...programs.compression.guidelines import SLOT, result_of, split
from ...programs.runtime.adapter import Block, Sentence
from ..core.asking import Role, evidence_chars
from ..core.rollout import Rollout
from ..core.settings import Asking
from ..core.transcripts import clip, write_episode, write_step

Finding = dict[str, str]
SHORTEST_ADVICE = 40  # characters before the first slot, without which the whole guideline is rewritten
SOURCES = 3  # sentences in a hindsight
STRESSES = (  # one for each candidate in turn, so that no two are asked for alike
    "the finding that recurs most",
    "exact values, copied word for word",
    "a fixed, short layout",
    "what must be carried over from earlier",
    "what to leave out",
)


class Contrast(dspy.Signature):
    without_compression: str = dspy.InputField()
    with_compression: str = dspy.InputField()
    compressor_wrote: str = dspy.InputField()
    hindsight: str | None = dspy.InputField()
    divergence: str = Sentence("where the compressed episode first went wrong")
    lost: str = Sentence("the facts, names or variables that were missing or distorted")
    remedy: str = Sentence("a general rule for the compressor")


class Trim(dspy.Signature):
    task: str = dspy.InputField()
    compressor_read: str = dspy.InputField()
    compressor_wrote: str = dspy.InputField()
    afterwards: str = dspy.InputField()
    keep: str = Sentence("what the agent relied on")
    remove: str = Sentence("what it never needed")
    rule: str = Sentence("a general rule for writing less")


class Rewrite(dspy.Signature):
    guideline: str = dspy.InputField()
    findings: str = dspy.InputField()
    goal: str = dspy.InputField()
    change: str = Sentence("what you change, in one sentence")
    new_guideline: str = Block("the whole guideline")


def events(rollout: Rollout, compressor: str) -> list[tuple[int, str, str]]:
    """For each call of a compressor: its step's index, its question and its result."""
    calls = conversations(rollout.trajectory.steps if rollout.trajectory else ())
    return [
        (at, said[-2][1], result_of(compressor, said[-1][1])) for at, call, said in calls if call.role == compressor
    ]


def hindsight(whole: Rollout, compressed: Rollout) -> str | None:
    """Where two episodes part, and the earlier sentences that hold words of the better action. It costs no call."""
    if not (whole.trajectory and compressed.trajectory):
        return None
    pairs = zip(whole.trajectory.steps, compressed.trajectory.steps, strict=False)
    for at, (good, bad) in enumerate(pairs):
        if good.action != bad.action:
            needed = _words(good.action) - _words(bad.action) - _words(compressed.trajectory.mission)
            scenes = "\n".join(step.scene for step in compressed.trajectory.steps[: at + 1])
            sentences = dict.fromkeys(re.split(r"(?<=[.!?])\s+|\n", scenes))
            sources = sorted(
                (each for each in sentences if needed & _words(each)), key=lambda s: -len(needed & _words(s))
            )
            told = " / ".join(clip(each.strip(), 200) for each in sources[:SOURCES])
            parting = f"At step {at + 1}, A chose {clip(good.action, 200)!r} and B chose {clip(bad.action, 200)!r}."
            return (
                f"{parting} A could know that from this earlier text, which B needed word for word: {told}"
                if told
                else None
            )
    return None


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}|\d+", text.lower()))


class Guide:
    def __init__(self, settings: Asking, lms: Mapping[str, Any]) -> None:
        self.chars = max(2048, evidence_chars(settings, lms["analyzer"]))
        self._contrast = Role("analyzer", Contrast, "contrast", lms["analyzer"], settings.analyzer_tokens)
        self._trim = Role("analyzer", Trim, "trimmer", lms["analyzer"], settings.analyzer_tokens)
        self._rewrite = Role("mutator", Rewrite, "guide", lms["mutator"], settings.mutator_tokens)

    def contrast(self, compressor: str, whole: Rollout, compressed: Rollout) -> Finding:
        written = "\n".join(f"before step {at + 1}: {text}" for at, _, text in events(compressed, compressor))

        clue = hindsight(whole, compressed)

        def inputs(share: float) -> dict[str, str | None]:
            chars = max(100, int(self.chars * share) // (2 if clue else 1))  # with a clue, the rest mostly distracts
            return {
                "without_compression": write_episode(whole, "A", chars // 2),
                "with_compression": write_episode(compressed, "B", chars // 4, from_end=True),
                "compressor_wrote": clip(written, chars // 3),
                "hindsight": clue,
            }

        return self._contrast(inputs=inputs).toDict()

    def trim(self, compressor: str, rollout: Rollout, event: tuple[int, str, str]) -> Finding:
        assert rollout.trajectory
        (at, asked, wrote), mission = event, rollout.trajectory.mission
        afterwards = "\n".join(map(write_step, rollout.trajectory.steps[at:]))
        texts = {"task": mission, "compressor_read": asked, "compressor_wrote": wrote, "afterwards": afterwards}
        return self._trim(
            inputs=lambda share: {name: clip(text, int(self.chars * share / 3)) for name, text in texts.items()}
        ).toDict()

    def rewrite(self, guideline: str, findings: Sequence[Finding], goal: str, number: int) -> str:
        """Empty if the reply was cut off. Where the slots come last, only the advice before them is rewritten."""
        advice, rest = split(guideline)
        advice, rest = (advice, rest) if len(advice) >= SHORTEST_ADVICE else (guideline, "")
        lines = [
            "- " + " ".join(f"{part.capitalize()}: {text}" for part, text in each.items() if text) for each in findings
        ]
        goal = f"{goal} This is attempt {number + 1}; stress {STRESSES[number % len(STRESSES)]}."
        reply = self._rewrite(
            inputs=lambda share: {
                "guideline": advice,
                "findings": "\n".join(lines[: max(1, int(len(lines) * share))]),
                "goal": goal,
            }
        )
        text = reply.new_guideline.strip()
        return text and (split(text)[0] if rest and SLOT.search(text) else text) + rest
