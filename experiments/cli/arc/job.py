"""Turns settings into what ARC's commands need: the program, its questions and its models."""

import logging
import random
from pathlib import Path
from typing import Annotated, Any, Literal

import dspy
from pydantic import BeforeValidator, Field, PositiveInt

from ....envs.errors import BadInput
from ....external.datasets import is_file, load_questions
from ....optimizers.arc.settings import ArcSettings
from ....optimizers.core.settings import checked
from ....programs.runtime import encoders
from ....programs.runtime.digest import digest
from ....programs.workflows import Tools, Workflow, load_workflow
from ....programs.workflows.program import question_key
from ...config.settings import Config, Connection, parse_names
from ...config.sources import load_layers
from ...jobs.run import Run

TESTED = 5  # one in so many questions of a single file is kept from training
Count = PositiveInt | Literal["all"]


class ArcConfig(Connection, ArcSettings, frozen=True):
    dataset: str = "gsm8k"
    test_dataset: str | None = None
    workflow: str | None = None
    episodes: Count | None = None  # of training; for `evaluate`, the questions
    questions: Count = 200  # that a trained program is tested on
    validation: int = Field(default=100, ge=1)  # training questions that `compare` sets aside, at most a quarter
    tools: Annotated[
        list[str] | None,
        BeforeValidator(lambda v: [n.lower() for n in parse_names(v) if n != "none"] if v is not None else v),
    ] = None
    search_url: str | None = None


def arc_values(flags: dict[str, Any]) -> dict[str, Any]:
    """The environment may hold settings for games too."""
    base, flagged = load_layers(flags)
    return {
        key: value for key, value in base.items() if key in ArcConfig.model_fields or key not in Config.model_fields
    } | flagged


class ArcJob(Run):
    config: Any
    agent: Any

    def __init__(self, command: str, values: dict[str, Any]) -> None:
        config = ArcConfig.checked(values)
        program = (
            load_workflow(Path(config.program).expanduser())
            if config.program
            else Workflow(config.workflow or "direct")
        )
        if program.policy and "embedder" in values and program.policy.embedder != config.embedder:
            raise BadInput(f"The policy is from another embedder: {program.policy.embedder}, not {config.embedder}.")
        self.trainset, self.testset = _questions(config, program, command != "arc evaluate")
        attached = any("attachment" in each for each in (*self.trainset, *self.testset))
        usual = (
            program.tools.names
            if config.program
            else (*Tools().names, *["ocr"] * attached, *["search"] * bool(config.search_url))
        )
        program.tools = checked(
            Tools,
            {
                "names": usual if config.tools is None else config.tools,
                "search_url": config.search_url,
                "public_search": program.tools.public_search,
            },
        )
        program.tools.check()
        if config.workflow and config.tools:  # a fixed workflow gets tools only if they are asked for
            program.configuration = program.configuration._replace(tools=program.tools.bits)
        if program.policy:
            encoders.embedder(program.policy.embedder)
        episodes = len(self.trainset) if config.episodes == "all" else config.episodes
        if episodes and command != "arc evaluate":
            config = config.model_copy(update={"max_episodes": episodes})
        self.settings = config.part(ArcSettings)
        if "embedder" not in values:  # a saved policy keeps its own
            del self.settings["embedder"]
        helpers = () if command == "arc evaluate" else ("atoms", "analyzer")
        super().__init__(command, config, f"arc-{Path(config.dataset).stem}", program, helpers)

    def record(self) -> dict[str, Any]:
        record = super().record() | {"episodes": None, "questions": None}
        return record | {"data": digest([each.toDict() for each in self.trainset or self.testset[:1]])}


def _questions(config: ArcConfig, program: Workflow, training: bool) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """No question that is or was trained on is tested."""
    train = load_questions(config.dataset, "train") if training else []
    if training and is_file(config.dataset) and not config.test_dataset:
        keys = list(dict.fromkeys(question_key(each.question) for each in train))
        held = set(random.Random(0).sample(keys, min(len(keys), max(1, len(keys) // TESTED))))  # a file may be sorted
        train, test = (
            [each for each in train if (question_key(each.question) in held) == side] for side in (False, True)
        )
    else:
        test = load_questions(config.test_dataset or config.dataset, "test")
    seen = {*(program.policy.seen if program.policy else ()), *(question_key(each.question) for each in train)}
    fresh = [each for each in test if question_key(each.question) not in seen]
    if not fresh or (training and not train):
        raise BadInput("There must be questions to train on, and others to test on. Give more, or a --test-dataset.")
    if len(fresh) < len(test):
        logging.getLogger("rapoa").warning("%d questions were trained on, and are not tested.", len(test) - len(fresh))
    count = config.questions if training else config.episodes or "all"
    if count != "all" and count < len(fresh):
        fresh = random.Random(0).sample(fresh, len(fresh))[:count]
    return train, fresh
