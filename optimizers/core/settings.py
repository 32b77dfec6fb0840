"""Settings, declared once: constructors, config files, flags and MLflow all use these names."""

import difflib
import math
from collections.abc import Mapping
from typing import Any, Literal, Self, TypedDict, get_args, get_origin

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeFloat, ValidationError

from ...envs.errors import BadInput

CAPS = ("max_tokens", "max_cost", "max_minutes")
# A run that differs in these alone is the same run, resumed or extended.
ADJUSTABLE = {"num_threads", "cycles", "max_episodes", "prices", "max_errors", *CAPS}
EPISODES = 640


class Common(BaseModel, extra="forbid", frozen=True):
    """What every optimizer takes."""

    max_episodes: int | None = Field(default=None, ge=1)  # calls of the program
    max_tokens: int | None = Field(default=None, ge=1)  # prompt and completion, of all the calls that a model answers
    max_cost: float | None = Field(default=None, gt=0)  # US dollars
    max_minutes: float | None = Field(default=None, gt=0)
    prices: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = {}  # for a million prompt and completion tokens
    seed: int = 0
    inference_seed: int = 1
    num_threads: int | None = Field(default=None, ge=1, le=1024)  # changes the speed, never the result
    reuse: bool = True  # whether an exact repeat at temperature 0 is answered from memory
    failure_score: FiniteFloat | None = None  # of a call that failed; None: 0, or less if any answer scores less
    max_errors: int = Field(default=10, ge=0)  # examples that may fail with an error before the run stops

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        return checked(cls, dict(values))

    @property
    def limits(self) -> tuple[float, float]:
        """The most cycles and the most episodes."""
        return math.inf, self.max_episodes or EPISODES

    def part(self, schema: type[Common]) -> dict[str, Any]:
        """The keywords for an optimizer that takes only some of these settings."""
        return {name: value for name in schema.model_fields if (value := getattr(self, name)) is not None}


class Asking(Common, frozen=True):
    """For the optimizers that have a model read episodes and write prompts."""

    analyzer_tokens: int = Field(default=32768, ge=1)
    mutator_tokens: int = Field(default=8192, ge=1)
    evidence_chars: int | None = Field(default=None, ge=200)  # the most episode text in one question to the analyzer


class CommonOptions(TypedDict, total=False):
    """`Common` as keywords, so that editors complete them. Each optimizer has such a twin of its settings."""

    max_episodes: int | None
    max_tokens: int | None
    max_cost: float | None
    max_minutes: float | None
    prices: dict[str, tuple[float, float]]
    seed: int
    inference_seed: int
    num_threads: int | None
    reuse: bool
    failure_score: float | None
    max_errors: int


class AskingOptions(CommonOptions, total=False):
    analyzer_tokens: int
    mutator_tokens: int
    evidence_chars: int | None


def own_fields(schema: type[Common]) -> set[str]:
    """The settings that an optimizer shares with no other."""
    return schema.model_fields.keys() - Asking.model_fields.keys()


def checked[Schema: BaseModel](schema: type[Schema], values: dict[str, Any]) -> Schema:
    """Validate, or raise a `ValueError` that names the first fault in a sentence. Choices ignore letter case."""
    choices = {name for name, field in schema.model_fields.items() if _is_choice(field.annotation)}
    values = {k: choice_name(v) if k in choices and isinstance(v, str) else v for k, v in values.items()}
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(name, schema.model_fields, n=1, cutoff=0)
        raise BadInput(f"Unknown setting {name!r}." + f" The nearest is {nearest[0]!r}." * (len(error["loc"]) == 1))
    cause = error["msg"].removeprefix("Value error, ").removeprefix("Bad setting ").rstrip(".")
    given = f", not {error['input']!r:.40}" * (error["type"] == "literal_error")  # other values may hold a key
    raise BadInput(f"Bad setting{f' {name}' if name else ''}: {cause}{given}.")


def choice_name(value: object) -> str:
    return str(value).strip().lower().replace("_", "-")


def _is_choice(annotation: Any) -> bool:
    return any(get_origin(each) is Literal for each in (annotation, *get_args(annotation)))
