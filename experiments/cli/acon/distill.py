"""`rapoa acon distill`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from ....envs.errors import BadInput
from ....external.files import read_rows
from ....external.tracking.mlflow_group import Group
from ....external.training.lora import Training, tasks_of, train
from ....optimizers.core.settings import checked, choice_name
from ....programs.runtime.stored import check_format
from ...config.sources import load_dotenv, set_values, settings_of
from ...display.terminal import Output, errors, plain
from .export import ENOUGH_TASKS, ROW_FORMAT


class Message(BaseModel):
    role: Annotated[Literal["system", "user", "assistant", "tool"], BeforeValidator(choice_name)]
    content: str


class Metadata(BaseModel):
    format: int = ROW_FORMAT
    task: Any = None
    targets: list[int] = []


class Row(BaseModel):
    messages: list[Message] = Field(min_length=1)
    metadata: Metadata | None = None


def distill(flags: dict[str, Any]) -> Output:
    load_dotenv()
    data, out = Path(flags.pop("data")).expanduser(), flags.pop("out", None)
    training = checked(Training, settings_of(*set_values(flags.pop("set", ())), flags))
    rows = [_row(row, place) for place, row in read_rows(data)]
    if (tasks := len(tasks_of(rows))) < ENOUGH_TASKS:
        few = f"These rows are of {tasks} tasks. A student needs about {ENOUGH_TASKS}, which `rapoa acon teach` plays."
        errors.print(plain(few, "yellow"))
    out = Path(out or data.with_name(f"{data.stem}-adapter")).expanduser()
    group = Group("distill", out.name, str(out.resolve()), training.model_dump())

    def report(step: int, steps: int, loss: float) -> None:
        errors.print(plain(f"  step {step}{f'/{steps}' * bool(steps)}: held-out loss {loss:.3f}", "cyan"))
        group.log({"held_out_loss": loss}, step)

    status = "KILLED"
    try:
        result, status = train(rows, training, out, report), "FINISHED"
    except KeyboardInterrupt as error:
        error.add_note("The same command goes on from the last checkpoint.")
        raise
    finally:
        group.end(status)
    first, *_, last = result["held_out_loss"]
    summary = f"Trained on {result['rows']} rows. "
    summary += f"On {result['held_out_rows']} others the loss went from {first:.3f} to {last:.3f}."
    return Output(
        result, [plain(summary, "bold"), plain(f"Give {out} as a role's model, or serve it with `rapoa serve --lora`.")]
    )


def _row(values: dict[str, Any], place: str) -> dict[str, Any]:
    try:
        row = Row.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise BadInput(f"{place} cannot be used: {'.'.join(map(str, error['loc']))}: {error['msg']}.") from None
    check_format(place, (row.metadata or Metadata()).format, ROW_FORMAT)
    return row.model_dump(exclude_unset=True)
