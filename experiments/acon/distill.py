"""`rapoa acon distill`."""

from pathlib import Path
from typing import Any

from ...external.files import read_lines
from ...external.mlflow_group import Group
from ...external.training import Training, train
from ...optimizers.settings import checked
from ...programs.stored import check_format
from ..config import load_dotenv, set_values, settings_of
from ..terminal import Result, errors, plain
from .export import ROW_FORMAT


def distill(flags: dict[str, Any]) -> Result:
    load_dotenv()
    data, out = Path(flags.pop("data")).expanduser(), flags.pop("out", None)
    training = checked(Training, settings_of(*set_values(flags.pop("set", ())), flags))
    rows = [_row(row, data, line) for line, row in read_lines(data)]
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
        group.end(status, {})
    first, *_, last = result["held_out_loss"]
    summary = f"Trained on {result['rows']} rows. "
    summary += f"On {result['held_out_rows']} others the loss went from {first:.3f} to {last:.3f}."
    return Result(
        result, [plain(summary, "bold"), plain(f"Give {out} as a role's model, or serve it with `rapoa serve --lora`.")]
    )


def _row(row: dict[str, Any], path: Path, line: int) -> dict[str, Any]:
    messages, about = row.get("messages"), row.get("metadata") or {}
    texts = isinstance(messages, list) and all(
        isinstance(each, dict) and isinstance(each.get("role"), str) and isinstance(each.get("content"), str)
        for each in messages
    )
    if not (messages and texts and isinstance(about, dict) and isinstance(about.get("format", ROW_FORMAT), int)):
        raise ValueError(f"Line {line} of {path} has no `messages`, each with `role` and `content`.")
    check_format(path, about.get("format", ROW_FORMAT), ROW_FORMAT)
    return row
