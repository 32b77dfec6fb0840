"""`rapoa export`: a saved program's prompts and demonstrations, for use without DSPy."""

import json
import re
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ...external.tracking.store import open_experiment, tracking_uri
from ...programs import SetupError
from ...programs.runtime.stored import loading
from ..config.sources import load_dotenv
from ..display.terminal import Output, plain

ALONE = "self"  # DSPy's name for the predictor that is the whole program


def run(flags: dict[str, Any]) -> Output:
    load_dotenv()
    path = _program_file(flags["source"])
    with loading(path, "Give a run's folder, or a program that was saved as JSON.") as state:
        saved = {ALONE: state} if "instructions" in state.get("signature", ()) else state
        predictors = {
            name: _exported(each) for name, each in saved.items() if isinstance(each, dict) and "signature" in each
        }
        if not predictors:
            raise BadInput("it has no predictor")
    texts = {name: _text(each) for name, each in predictors.items()}
    parts: list[Any] = [plain(f"# {name}\n\n{text}\n" if len(texts) > 1 else text) for name, text in texts.items()]
    data = {"program": str(path), "predictors": predictors}
    if name := flags.get("register"):
        data["registered"] = _register(name, texts, path)
        parts.append(plain(f"\nRegistered: {', '.join(data['registered'].values())}", "bold"))
    return Output(data, parts)


def _program_file(source: str) -> Path:
    places = [Path(source).expanduser(), Path("runs", source)]
    for path in (file for place in places for file in (place, place / "program.json")):
        if path.is_file():
            return path
    if jobs := sorted(str(file.parent) for place in places for file in place.glob("jobs/*/program.json")):
        raise BadInput(f"{source} holds {len(jobs)} programs. Name one of its jobs, such as {', '.join(jobs[:3])}.")
    raise BadInput(f"{source} is neither a saved program nor the folder of a run that has one.")


def _exported(state: dict[str, Any]) -> dict[str, Any]:
    demos = [{name: value for name, value in demo.items() if name != "augmented"} for demo in state.get("demos", ())]
    return {"instructions": str(state["signature"]["instructions"]), "demos": demos}


def _text(predictor: dict[str, Any]) -> str:
    blocks = [predictor["instructions"]]
    for number, demo in enumerate(predictor["demos"], 1):
        values = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in demo.items()}
        blocks.append("\n".join([f"Example {number}", *(f"{name}: {value}" for name, value in values.items())]))
    return "\n\n".join(blocks)


def _register(name: str, texts: dict[str, str], path: Path) -> dict[str, str]:
    """Each predictor's address in the registry. A text that is already the latest version gets no new one."""
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise BadInput(f"A prompt's name holds only letters, digits, dots, hyphens and underscores, not {name!r}.")
    from mlflow.exceptions import MlflowException

    addresses = {}
    try:
        client, _ = open_experiment(tracking_uri())
        for predictor, text in texts.items():
            own = name if len(texts) == 1 else f"{name}.{re.sub(r'[^A-Za-z0-9_.]+', '-', predictor).strip('-')}"
            latest = client.get_prompt(own) and client.load_prompt(f"prompts:/{own}@latest", cache_ttl_seconds=0)
            if not latest or latest.template != text:
                latest = client.register_prompt(own, text, commit_message=f"From the run {path.resolve().parent.name}")
            addresses[predictor] = latest.uri
    except MlflowException as error:
        raise SetupError(f"MLflow's prompt registry did not take {name}: {error.message}") from None
    return addresses
