"""The settings that give a job's agent compression, under our names or under those of ACON's own YAML files."""

from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ...external.files import read_prompt
from ...external.lm.adapters import base_of, is_adapter

KINDS = {"obs": "observation", "unified": "both", "retrieve": "retrieval", "discard": "fifo"}
RENAMED = {
    "history_summarization_threshold": "history_threshold",
    "obs_summarization_threshold": "observation_threshold",
    "preserve_last_k_turns": "preserved",
    "history_summary_rule": "rule",
    "history_summary_interval": "interval",
    "retrieve_turns": "turns",
    "add_history_summary_obs_opt": "summary_for_observations",
    "temperature": "temperature",
}
THEIR_DEFAULTS = {"history_threshold": -1, "observation_threshold": -1, "rule": "accumulate"}
NO_EFFECT = ("compressor_type", "history_version", "obs_version")
TEMPLATES = {"prompt_history_user": ("history_compressor", "history"), "prompt_user": ("observation_compressor", "obs")}
# The names of ACON's own starting templates. If there is no such file, ours stand for them.
STOCK = ("system_prompt", "prompt_user", "prompt_history", "prompt_history_v2", "prompt_history_user")


def kind_name(value: Any) -> str:
    name = str(value).strip().lower()
    return KINDS.get(name, name)


def translated(file: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A file with `type` is one of ACON's own, in which `model` is the compressor's. Any other is left alone."""
    if "type" not in file:
        return file
    file = {key: value for key, value in file.items() if key not in NO_EFFECT}
    kind, baseline = kind_name(file.pop("type")), kind_name(file.pop("baseline_strategy", "none"))
    options = THEIR_DEFAULTS | {ours: file.pop(theirs) for theirs, ours in RENAMED.items() if theirs in file}
    options["kind"] = kind if baseline == "none" else baseline
    if file.pop("use_llmlingua", False):
        options |= {"kind": "llmlingua", "prunes": kind}
    names = file.pop("prompts") if isinstance(file.get("prompts"), dict) else {}
    names = {str(key).strip().lower(): name for key, name in names.items()}
    places = {part: file.pop(f"{part}_prompt_dir", None) for part in ("history", "obs")}
    guidelines = {
        compressor: str(path)
        for key, (compressor, part) in TEMPLATES.items()
        if options["kind"] in ("both", compressor.removesuffix("_compressor"))
        and (path := _template(names.get(key), [places[part]], folder))
    }
    if system := _template(names.get("prompt_system"), list(places.values()), folder):
        options["system"] = read_prompt(system)
    model, first = file.pop("model", None), file.pop("lora_name", None)
    adapters = {"history_compressor": first, "observation_compressor": file.pop("lora_name_obs", None) or first}
    roles = {
        role: {"model": _checked(str(name), model) if name else model}
        for role, name in adapters.items()
        if name or model
    }
    return file | {"compression": options, "guidelines": guidelines, "roles": roles | file.get("roles", {})}


def _template(name: Any, places: list[Any], folder: Path) -> Path | None:
    """Relative folders are tried from the working directory, and then from the file's."""
    if not name:
        return None
    folders = [base / Path(str(place)).expanduser() for place in places if place for base in (Path(), folder)]
    for candidate in (each / f"{name}{suffix}" for each in (*folders, folder) for suffix in (".jinja", ".txt", "")):
        if candidate.is_file():
            return candidate
    if name in STOCK:
        return None
    raise BadInput(f"There is no template {name}.jinja in {', '.join(map(str, dict.fromkeys((*folders, folder))))}.")


def _checked(adapter: str, base: str | None) -> str:
    """`name=path` is served under that name. Its folder stays with it, for use without a server."""
    if is_adapter(path := adapter.partition("=")[2]):
        base_of(Path(path).expanduser(), base)
    return adapter
