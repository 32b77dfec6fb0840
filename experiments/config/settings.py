"""The settings that every job has, and the kinds of value that tasks and optimizers share."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field

from ...envs.errors import BadInput
from ...external.lm.sampling import checked_sampling
from ...external.lm.server import checked_address
from ...optimizers.core.settings import Common, choice_name
from .sources import setting_name

MAX_SEEDS = 100_000
SPELLINGS = {
    "miprov2": "mipro",
    "bootstrapfewshot": "bootstrap",
    "labeledfewshot": "fewshot",
    "few-shot": "fewshot",
    "race": "rapoa",
    "rapoa-race": "rapoa",
    "paper": "rapoa-paper",
}


def parse_seeds(value: Any) -> tuple[int, ...]:
    """`500-519`, `7`, `1, 3, 10-12`, or a list of those."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
    spans = []
    for part in re.sub(r"\s*(-|\u2013|\.\.)\s*", "-", text).replace(",", " ").replace(";", " ").split():
        match = re.fullmatch(r"(0|[1-9]\d{0,14})(?:-(\d{1,15}))?", part)  # `1,000` is not the seeds 1 and 0
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise BadInput(f"{part!r} is neither a seed nor a rising range such as 500-519")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not 0 < sum(map(len, spans)) <= MAX_SEEDS:
        raise BadInput(f"give from 1 to {MAX_SEEDS:,} seeds")
    return tuple(dict.fromkeys(itertools.chain(*spans)))


def parse_names(value: Any) -> list[str]:
    """`a, b`, `a b` or a list."""
    return list(map(str, value)) if isinstance(value, list | tuple) else re.findall(r"[^\s,;]+", str(value))


def optimizer_name(value: Any) -> str:
    name = choice_name(value)
    return SPELLINGS.get(name, name)


def run_seeds(values: dict[str, Any], default: str) -> tuple[int, ...]:
    """Takes them out of a batch's settings. A single `seed` stands for them."""
    single = values.pop("seed", default)
    try:
        return parse_seeds(values.pop("run_seeds", single))
    except BadInput as error:
        raise BadInput(f"Bad setting run_seeds: {error}.") from None


def folded(value: Any) -> Any:
    """Nested keys are spelled as freely as the outer ones."""
    return {setting_name(key): each for key, each in value.items()} if isinstance(value, dict) else value


def names_of(schema: type[BaseModel]) -> set[str]:
    """Every name under which it takes a setting."""
    aliases = (getattr(field.validation_alias, "choices", ()) for field in schema.model_fields.values())
    return {*schema.model_fields, *itertools.chain(*aliases)}


def part_for(schema: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in sorted(values.keys() & names_of(schema))}


def _address(text: str) -> str:
    """It is kept as it was typed. This only refuses one that could not be stored or used."""
    if not Path(text).is_file():
        checked_address(text)
    return text


Sampling = Annotated[dict[str, Any], AfterValidator(checked_sampling)]
Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds)]
Addresses = Annotated[
    tuple[Annotated[str, AfterValidator(_address)], ...],
    BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v),
]


class RoleModel(BaseModel, extra="forbid", frozen=True, hide_input_in_errors=True):
    """What a role's model does not share with the job's."""

    model: str | None = None
    api_base: Addresses | None = None
    sampling: Sampling = Field(default={})


class JobSettings(Common, frozen=True, hide_input_in_errors=True):
    """The models, the folder and the optimizer's name. The task and the optimizer declare their own settings."""

    optimizer: Annotated[str, BeforeValidator(optimizer_name)] = "rapoa"
    model: str | None = None
    api_base: Addresses = ()
    sampling: Sampling = Field(default={})  # sent with every request, such as reasoning_effort
    roles: dict[str, Annotated[RoleModel, BeforeValidator(folded)]] = Field(default={})
    patience: float = Field(default=180, ge=0)
    timeout: float = Field(default=900, gt=0)
    num_threads: int | None = Field(
        default=None, ge=1, le=1024, validation_alias=AliasChoices("workers", "num_threads")
    )
    out: str | None = None
