"""`rapoa arc train | evaluate | compare`."""

from typing import Any

from ....envs.errors import BadInput
from ....metrics import answer_correct
from ....optimizers import ARC
from ...display.scoring import calls
from ...display.terminal import Result, plain
from .compare import compare
from .job import ArcJob, arc_values
from .scores import accuracy_table, as_data, on_test


def run(flags: dict[str, Any]) -> Result:
    action = flags.pop("action")
    return {"train": train, "evaluate": evaluate, "compare": compare}[action](arc_values(flags))


def train(values: dict[str, Any]) -> Result:
    job = ArcJob("arc train", values)
    optimizer = ARC(answer_correct, **job.settings)
    job.connect()
    optimizer.lm = job.lms["atoms"]
    with job.running():
        program = optimizer.compile(job.agent, trainset=job.trainset)
        evaluation = on_test(program, job, "result")
    usage, data = optimizer.usage.model_copy(), as_data(evaluation)
    usage.add(**evaluation.usage.model_dump())
    saved = job.folder / "program.json"
    more = {"program": str(saved), "episodes": optimizer.played, "curve": optimizer.curve, "usage": usage.model_dump()}
    ending = f"{calls(usage)} Saved as {saved}, with its policy beside it."
    return Result(data | more, [accuracy_table({"ARC": data}), plain(ending)])


def evaluate(values: dict[str, Any]) -> Result:
    if ("program" in values) == ("workflow" in values):
        raise BadInput("Give either --program FILE or --workflow NAME, such as --workflow direct.")
    job = ArcJob("arc evaluate", values)
    job.connect()
    with job.running():
        evaluation = on_test(job.agent, job, "agent")
    data, ending = as_data(evaluation), calls(evaluation.usage)
    return Result(data, [accuracy_table({job.config.workflow or "the program": data}), plain(ending)])
