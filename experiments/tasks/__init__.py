"""Tasks, and the ways to make one from settings. A new kind is a module here, and an entry in `KINDS`."""

from collections.abc import Mapping
from typing import Any

from .dataset import DatasetSettings
from .game import GameSettings
from .questions import QuestionSettings
from .task import Needs, Task, TaskSettings

KINDS: tuple[type[TaskSettings], ...] = (DatasetSettings, QuestionSettings, GameSettings)

__all__ = ["KINDS", "Needs", "Task", "TaskSettings", "kind_of"]


def kind_of(values: Mapping[str, Any]) -> type[TaskSettings]:
    """The first that claims these settings."""
    return next(kind for kind in KINDS if kind.claims(values))
