"""ARC's task: a workflow that answers questions."""

import logging
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Annotated, Any, ClassVar, Literal

import dspy
from pydantic import BeforeValidator, Field, PositiveInt

from ...envs.errors import BadInput
from ...external.datasets import load_questions
from ...metrics import Estimate, answer_correct, over_runs, shaped_reward
from ...optimizers import Evaluation
from ...optimizers.arc.settings import ArcSettings
from ...optimizers.core.settings import checked
from ...programs.runtime import encoders
from ...programs.runtime.digest import digest
from ...programs.workflows import WORKFLOWS, Tools, Workflow, load_workflow
from ...programs.workflows.program import question_key
from ..config.settings import parse_names, part_for
from .splitting import DataSettings, Examples, at_most, once
from .task import CHARS_PER_TOKEN, FRAME_TOKENS, Episode, Figures, Needs, Task

CALLS: dict[str, int] = dict(zip(WORKFLOWS, (1, 2, 3, 3, 4, 4, 4, 7, 4), strict=True))  # the most, without tools
REPLY_TOKENS = 250  # of one worked answer
FLAT = {"algorithm": "ppo", "atoms": "none", "mask": False, "sft_epochs": 0}  # all heads at once, and no second policy
Count = PositiveInt | Literal["all"]


@dataclass(frozen=True, kw_only=True)
class Questions(Task):
    unit: ClassVar[str] = "questions"
    calls: int  # the most for one question

    def described(self, evaluation: Evaluation) -> Figures:
        played = evaluation.rollouts
        answers: list[Any] = [each.prediction for each in played if each.prediction is not None]
        return super().described(evaluation) | {
            **_accuracy([evaluation.scores]),
            "tokens": over_runs([[each.tokens for each in answers] or [0]])._asdict(),
            "reward": fmean(shaped_reward(each.score, each.prediction) for each in played),
            "workflows": dict(Counter(each.workflow for each in answers).most_common()),
        }

    def pooled(self, described: Sequence[Figures]) -> Figures:
        """`tokens` are those of an answer."""
        tokens = {end: [each["tokens"][end] for each in described] for end in Estimate._fields}
        return super().pooled(described) | {
            **_accuracy([each["scores"] for each in described]),
            "tokens": {end: None if None in values else fmean(values) for end, values in tokens.items()},
            "reward": fmean(each["reward"] for each in described),
            "workflows": dict(sum((Counter(each["workflows"]) for each in described), Counter()).most_common()),
        }

    def row(self, figures: Figures) -> Figures:
        counts, tokens = figures["workflows"], Estimate(**figures["tokens"])
        commonest = (f"{name} {count / sum(counts.values()):.0%}" for name, count in list(counts.items())[:3])
        return {
            "accuracy": Estimate(figures["accuracy"], *figures["accuracy_interval"]),
            "tokens": tokens._replace(low=tokens.low and max(tokens.low, 0)),
            "workflows": ", ".join(commonest),
        }

    def episode(self) -> Episode:
        question = fmean(len(each.question) for each in self.testset[:20]) / CHARS_PER_TOKEN
        read = question + 2 * FRAME_TOKENS + REPLY_TOKENS * (self.calls - 1) / 2
        return Episode(self.calls, self.calls * read, self.calls * REPLY_TOKENS)


class QuestionSettings(DataSettings, frozen=True):
    workflow: str | None = None
    episodes: Count | None = None  # of training; for `evaluate`, the questions
    questions: Count = 200  # that a trained program is tested on
    validation: int = Field(default=100, ge=1)  # training questions that `compare` sets aside, at most a quarter
    tools: Annotated[
        list[str] | None,
        BeforeValidator(lambda v: [n.lower() for n in parse_names(v) if n != "none"] if v is not None else v),
    ] = None
    search_url: str | None = None
    embedder: str | None = None  # which a saved policy must have

    title: ClassVar[str] = "ARC's questions"
    run_seeds: ClassVar[str] = "0"
    contenders: ClassVar[dict[str, dict[str, Any]]] = {
        "arc": {"optimizer": "arc"},
        "bandit": {"optimizer": "arc", **FLAT},
        **{name: {"optimizer": name} for name in ("best-fixed", "grid", "greedy", "gepa", "mipro")},
        **{name: {"optimizer": "none", "workflow": name} for name in WORKFLOWS},
    }

    @classmethod
    def claims(cls, values: Mapping[str, Any]) -> bool:
        return "dataset" in values

    @classmethod
    def usual_budget(cls, values: Mapping[str, Any]) -> int:
        return int(ArcSettings.checked(part_for(ArcSettings, values)).limits[1])

    def task(self, needs: Needs) -> Task:
        try:
            program = self._workflow(needs)
            train, test = self.split(lambda *source: once(load_questions, *source), _key, needs.search)
        except BadInput as error:
            error.add_note("(For a program of your own, give --signature or --agent.)")
            raise
        seen = {*(program.policy.seen if program.policy else ()), *map(_key, train)}
        fresh = [each for each in test if _key(each) not in seen]
        if 0 < len(fresh) < len(test):
            logging.getLogger("rapoa").warning(
                "%d questions were trained on, and are not tested.", len(test) - len(fresh)
            )
        train, fresh = self.validating(train, fresh, _key, needs.search)
        test = at_most(self.questions if needs.search else self.episodes or "all", fresh)
        self._equip(program, [*train, *test])
        record = self.recorded() | {"episodes": None, "questions": None}
        record |= {"data": digest([each.toDict() for each in train or test[:1]])}
        budget, valset = len(train) if self.episodes == "all" else self.episodes, []
        if needs.compared and needs.search:
            if len(train) < 8:
                raise BadInput("A comparison needs 8 training questions or more.")
            shuffled, size = random.Random(0).sample(train, len(train)), min(self.validation, len(train) // 4)
            valset, train = shuffled[:size], shuffled[size:]
        varies = program.policy or (needs.search and not needs.prompts_only and not self.workflow)
        return Questions(
            name=Path(self.dataset).name,
            program=program,
            metric=self.metric_or(answer_correct),
            trainset=train,
            valset=valset,
            testset=test,
            passes=self.test_inference_seeds,
            budget=budget if needs.search else None,
            calls=max(CALLS.values()) if varies else CALLS[program.configuration.name],
            record=record | {"program": digest(program.dump_state()) if self.program else None},
        )

    def _workflow(self, needs: Needs) -> Workflow:
        if not self.program:
            program = Workflow(self.workflow or ("reason" if needs.prompts_only else "direct"))
            name = program.configuration.name
            return program.only(name) if needs.prompts_only and name in ("direct", "reason") else program
        program = load_workflow(Path(self.program).expanduser())
        if program.policy:
            if self.embedder not in (None, program.policy.embedder):
                raise BadInput(f"The policy is from another embedder: {program.policy.embedder}, not {self.embedder}.")
            encoders.embedder(program.policy.embedder)
        return program

    def _equip(self, program: Workflow, examples: Examples) -> None:
        attached = any("attachment" in each for each in examples)
        usual = (*Tools().names, *["ocr"] * attached, *["search"] * bool(self.search_url))
        names = self.tools if self.tools is not None else program.tools.names if self.program else usual
        public = program.tools.public_search
        program.tools = checked(Tools, {"names": names, "search_url": self.search_url, "public_search": public})
        program.tools.check()
        if self.workflow and self.tools:  # a fixed workflow gets tools only if they are asked for
            program.configuration = program.configuration._replace(tools=program.tools.bits)


def _accuracy(runs: Sequence[Sequence[float]]) -> Figures:
    """One run has Wilson's interval."""
    (share, low, high), count = over_runs(runs), len(runs[0])
    if len(runs) == 1 and 0 <= share <= 1:
        pull = NormalDist().inv_cdf(0.975) ** 2 / count
        margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        low, high = ((share + pull / 2 + sign * margin) / (1 + pull) for sign in (-1, 1))
    return {"accuracy": share, "accuracy_interval": [max(low or 0, 0), min(high or 1, 1)], "questions": count}


def _key(example: dspy.Example) -> str:
    return question_key(example.question)
