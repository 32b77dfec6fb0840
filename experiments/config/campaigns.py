"""The keys that make a config a campaign's: its tasks, its conditions and its transfers."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...envs.errors import BadInput
from ...external.datasets import is_file
from .settings import parse_names
from .sources import Layers, settings_of

type Changes = dict[str, Any]  # settings that override the campaign's


def tasks_of(layers: Layers) -> list[Changes]:
    """A task is an environment, a data set, or the settings that make one. Flags replace the file's."""
    if "dataset" in layers.flagged:
        return [{}]
    given = layers.flagged.get("env") or layers.plan.get("tasks") or layers.base.get("env")
    entries = given if isinstance(given, list) else parse_names(given or "")
    tasks = [
        settings_of(entry)
        if isinstance(entry, dict)
        else {"dataset" if "signature" in layers.values or is_file(str(entry)) else "env": str(entry)}
        for entry in entries
    ]
    return list({repr(task): task for task in tasks}.values()) or [{}]


def conditions_of(layers: Layers) -> dict[str, Changes]:
    value = layers.plan.get("conditions") or {"default": {}}
    if not isinstance(value, dict) or not all(isinstance(each, dict | None) for each in value.values()):
        raise BadInput("conditions must give each name its settings, as in `conditions: {LSP: {pressure: lsp}}`.")
    return {str(name): settings_of(settings or {}) for name, settings in value.items()}


def transfers_of(layers: Layers) -> tuple[bool, list[Changes]]:
    """Whether each result is played on the other tasks, and the other models that it is played under."""
    try:
        across_tasks = TypeAdapter(bool).validate_python(layers.plan.get("transfer", False))
        models = TypeAdapter(list[dict[str, Any] | str]).validate_python(layers.plan.get("transfer_models", []))
    except ValidationError:
        raise BadInput("transfer is true or false, and transfer_models is a list of ids or of settings.") from None
    changes = ({"model": model} if isinstance(model, str) else {"model": None} | settings_of(model) for model in models)
    return across_tasks, [change | {"roles": {}} for change in changes]
