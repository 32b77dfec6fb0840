"""Every setting belongs to all jobs, to a kind of task, or to an optimizer. A job refuses those of the others."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from ...envs.errors import BadInput
from ..config.settings import JobSettings, names_of, optimizer_name
from ..methods import METHODS, Method, method_named
from ..tasks import KINDS, TaskSettings, kind_of


def method_of(values: Mapping[str, Any]) -> type[Method]:
    return method_named(optimizer_name(values.get("optimizer", "rapoa")))


def owners() -> dict[str, set[str]]:
    return {kind.title: names_of(kind) for kind in KINDS} | {n: names_of(each.schema) for n, each in METHODS.items()}


def own_part(
    values: Mapping[str, Any], kept: Collection[str] = (), kind: type[TaskSettings] | None = None
) -> dict[str, Any]:
    """Without the settings that only other jobs take, unless they are to be `kept`, and so refused."""
    own = names_of(JobSettings) | names_of(kind or kind_of(values)) | method_of(values).takes(values)
    foreign = set().union(*owners().values()) - own - {*kept}
    return {name: value for name, value in values.items() if name not in foreign}


def refuse_foreign(values: Mapping[str, Any], kind: type[TaskSettings], optimizer: str) -> None:
    own = names_of(JobSettings) | names_of(kind) | names_of(METHODS[optimizer].schema)
    for name in sorted(values.keys() - own):
        if found := [owner for owner, names in owners().items() if name in names]:
            doing = "only evaluates" if optimizer == "none" else f"runs {optimizer}"
            raise BadInput(f"{name} is a setting of {' or '.join(found[:2])}, and this job {doing} on {kind.title}.")
        raise BadInput(f"Unknown setting {name!r}. The nearest is {difflib.get_close_matches(name, own, 1, 0)[0]!r}.")
