"""The paper's proposer: an analyzer reads whole episodes, and a mutator rewrites one prompt for each diagnosis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import dspy

from ...programs.runtime.adapter import Block
from ...programs.runtime.instructions import Prompts
from ..core.asking import Role, write_prompts
from ..core.candidates import Candidate, Proposal
from ..core.events import Noted, emit
from ..core.settings import Asking
from ..core.transcripts import write_episode, write_lineage
from .evidence import Evidence

TEMPERATURE = 0.6  # the authors'
SAMPLES = 4  # the first, and three more after skips
PARTS = ("module", "step", "change_type", "place", "problem", "suggestion")
FURTHER = 'a further diagnosis as module | step | change type | place | problem | suggestion, or "none"'


class Analyze(dspy.Signature):
    world_rules: str | None = dspy.InputField()
    prompts: str = dspy.InputField()
    editable_modules: str = dspy.InputField()
    earlier_edits: str = dspy.InputField()
    episodes: str = dspy.InputField()
    review: str = dspy.OutputField(desc="how each episode ended, and the steps that you marked, each with its reason")
    problem: str = dspy.OutputField(desc="what went wrong or notably well, and why it is one module's doing")
    kind: Literal["failure", "insight", "skip"] = dspy.OutputField(desc="failure, insight or skip")
    module: str = dspy.OutputField(desc="the module responsible")
    step: str = dspy.OutputField(desc="the id of the step that shows it, such as E2.S14")
    change_type: Literal["add", "modify", "remove"] = dspy.OutputField(desc="add, modify or remove")
    place: str = dspy.OutputField(desc="where in that module's prompt")
    suggestion: str = dspy.OutputField(desc="the change that you suggest")
    skip_reason: Literal["none", "ambiguous_attribution", "clean_success"] = dspy.OutputField(
        desc="none, ambiguous_attribution or clean_success"
    )
    second: str = dspy.OutputField(desc=FURTHER)
    third: str = dspy.OutputField(desc='the next most important, in the same form, or "none"')


class Mutate(dspy.Signature):
    world_rules: str | None = dspy.InputField()
    earlier_edits: str = dspy.InputField()
    module: str = dspy.InputField()
    current_prompt: str = dspy.InputField()
    diagnosis: str = dspy.InputField()
    section: str = dspy.OutputField(desc="the part of the prompt that you edit")
    change: str = dspy.OutputField(desc="your edit, in one sentence")
    principle: str = dspy.OutputField(desc="the general idea behind it")
    conflict: str = dspy.OutputField(desc='any old text that contradicted it and how you resolved that, or "none"')
    new_prompt: str = Block("the whole prompt after your edit")


class Reflection:
    def __init__(self, settings: Asking, lms: Mapping[str, dspy.BaseLM | None]) -> None:
        self.chars = settings.evidence_chars
        self.analyzer = Role(
            "analyzer", Analyze, "analyzer", lms["analyzer"], settings.analyzer_tokens, temperature=TEMPERATURE
        )
        self.mutator = Role(
            "mutator", Mutate, "mutator", lms["mutator"], settings.mutator_tokens, temperature=TEMPERATURE
        )

    def __call__(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
        for sample in range(SAMPLES):
            if sample:
                evidence.resample()
            if diagnoses := self.analyze(prompts, evidence, lineage):
                for diagnosis in diagnoses:
                    yield self.mutate(prompts, evidence, lineage, diagnosis)
                return

    def analyze(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> list[dict[str, str]]:
        """The diagnoses, most important first; none for a skip."""

        def episodes(chars: int | None) -> str:
            each = chars and max(100, chars // len(evidence.episodes))
            return "\n\n".join(write_episode(r, f"E{n}", each) for n, r in enumerate(evidence.episodes, 1))

        def inputs(share: float) -> dict[str, str | None]:
            whole = episodes(self.chars)
            return {
                "world_rules": evidence.rules,
                "prompts": write_prompts(prompts),
                "editable_modules": ", ".join(evidence.modules),
                "earlier_edits": write_lineage(lineage),
                "episodes": whole if share == 1 else episodes(int(len(whole) * share)),
            }

        reply = self.analyzer(inputs=inputs, choices={"module": evidence.modules})
        ranked = [{part: reply[part] for part in PARTS}]
        for line in (reply.second, reply.third):
            if len(values := line.split("|", len(PARTS) - 1)) == len(PARTS):
                ranked.append(dict(zip(PARTS, map(str.strip, values), strict=True)))
        names = {name.lower(): name for name in evidence.modules}
        diagnoses = [
            {"kind": reply.kind, **each, "module": names[each["module"].lower()]}
            for each in ranked
            if reply.kind in ("failure", "insight") and each["module"].lower() in names and each["suggestion"]
        ]
        if not diagnoses:
            reason = reply.skip_reason if reply.kind == "skip" else "no usable diagnosis in its reply"
            emit(Noted(f"Cycle {evidence.cycle}: the analyzer skipped a sample ({reason})."))
        return diagnoses

    def mutate(
        self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate], diagnosis: dict[str, str]
    ) -> Proposal:
        module = diagnosis["module"]
        inputs = {
            "world_rules": evidence.rules,
            "module": module,
            "current_prompt": f"<prompt>\n{prompts[module]}\n</prompt>",
            "diagnosis": "\n".join(f"- {part.replace('_', ' ')}: {diagnosis[part]}" for part in ("kind", *PARTS[2:])),
        }
        reply = self.mutator(
            inputs=lambda share: inputs | {"earlier_edits": write_lineage(lineage[int(len(lineage) * (1 - share)) :])}
        )
        text = reply.new_prompt.rpartition("<prompt>")[2].partition("</prompt>")[0].strip()
        if text.startswith("```") and text.endswith("```"):
            text = text.partition("\n")[2].removesuffix("```").strip()
        notes = diagnosis | {part: reply[part] for part in ("section", "change", "principle", "conflict")}
        return Proposal({module: text}, notes, "" if text else "The mutator's reply was cut off, or held no prompt.")
