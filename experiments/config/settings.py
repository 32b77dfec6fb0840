"""A job's settings."""

import itertools
import logging
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, model_validator

from ...envs.errors import BadInput
from ...optimizers import Settings
from ...optimizers.acon.optimizer import AconSettings
from ...optimizers.baselines.rivals import RIVALS
from ...optimizers.core.settings import Asking, checked, choice_name
from ...programs import AGENTS, Compression
from .compressing import kind_name
from .sources import load_layers, setting_name, settings_of

MAX_SEEDS = 100_000
FIRST_SEED, TRAINING_SEEDS = 42, 400
CAMPAIGN_KEYS = ("tasks", "conditions", "run_seeds", "transfer", "transfer_models")
SAMPLING = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "top_k", "seed"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty"), float),
    "repetition_penalty": float,
    "reasoning_effort": choice_name,
    "stop": str,
}
SPELLINGS = {
    "miprov2": "mipro",
    "bootstrapfewshot": "bootstrap",
    "race": "rapoa",
    "rapoa-race": "rapoa",
    "paper": "rapoa-paper",
}


def parse_seeds(value: Any) -> tuple[int, ...]:
    """`500-519`, `7`, `1, 3, 10-12`, or a list of those."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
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


def agent_name(value: Any) -> str:
    name = str(value).strip()
    if ":" not in name and (name := choice_name(name)) not in AGENTS:
        raise BadInput(f"choose one of {', '.join(AGENTS)}, or give my_module:Class")
    return name


def run_seeds(values: dict[str, Any], default: str) -> tuple[int, ...]:
    """Takes them out of a batch's settings. A single `seed` stands for them."""
    single = values.pop("seed", default)
    try:
        return parse_seeds(values.pop("run_seeds", single))
    except ValueError as error:
        raise BadInput(f"Bad setting run_seeds: {error}.") from None


def _compression(value: Any) -> Any:
    """A name alone stands for the kind."""
    options = {"kind": value} if isinstance(value, str) else value
    if not isinstance(options, dict):
        return options
    options = {key: kind_name(each) if key == "kind" else each for key, each in settings_of(options).items()}
    return checked(Compression, options).model_dump(exclude_unset=True)


def _folded(value: Any) -> Any:
    """Nested keys are spelled as freely as the outer ones."""
    return {setting_name(key): each for key, each in value.items()} if isinstance(value, dict) else value


def _sampling(given: dict[str, Any]) -> dict[str, Any]:
    """A setting that is not known here keeps its spelling, on which its provider may insist."""
    if secret := next((name for name in given if re.search("key|header", name, re.IGNORECASE)), None):
        raise BadInput(f"it is saved with the run, so it cannot hold {secret}. Use RAPOA_API_KEY")
    values = {name if (name := setting_name(key)) in SAMPLING else key: value for key, value in given.items()}
    for name, value in values.items():
        if name in SAMPLING and isinstance(value, str):  # quoted, or such as 1e-1, which YAML takes for a text
            try:
                values[name] = SAMPLING[name](value)
            except ValueError:
                raise BadInput(f"{name} must be a number, not {value!r}") from None
    return values


Sampling = Annotated[dict[str, Any], AfterValidator(_sampling)]
Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds)]
Addresses = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class RoleModel(BaseModel, extra="forbid", frozen=True):
    """What a role's model does not share with the job's."""

    model: str | None = None
    api_base: Addresses | None = None
    sampling: Sampling = Field(default={})


class Connection(Asking, frozen=True):
    """What every command that asks a model is told: the models, the folder and any saved program."""

    program: str | None = None
    model: str | None = None
    api_base: Addresses = ()
    sampling: Sampling = Field(default={})  # sent with every request, such as reasoning_effort
    roles: dict[str, Annotated[RoleModel, BeforeValidator(_folded)]] = Field(default={})
    patience: float = Field(default=180, ge=0)
    timeout: float = Field(default=900, gt=0)
    num_threads: int | None = Field(
        default=None, ge=1, le=1024, validation_alias=AliasChoices("workers", "num_threads")
    )
    out: str | None = None


class Config(Connection, Settings, AconSettings, frozen=True):
    env: str = "babyai/goto"
    agent: Annotated[str, BeforeValidator(agent_name)] = "spa"
    prompts: Literal["plain", "guided"] = "plain"
    history: int | None = Field(default=None, ge=0)
    max_steps: int | None = Field(default=None, ge=1)
    optimizer: Annotated[str, BeforeValidator(optimizer_name)] = "rapoa"  # or a rival, or "none" in a campaign
    compression: Annotated[dict[str, Any] | None, BeforeValidator(_compression)] = None  # the fields of `Compression`
    guidelines: Annotated[dict[str, str], BeforeValidator(_folded)] = Field(default={})  # files, by compressor

    train_seeds: Seeds | None = None
    test_seeds: Seeds = tuple(range(500, 520))
    test_inference_seeds: Seeds = (2,)

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.optimizer not in (known := ("rapoa", "acon", *RIVALS, "none")):
            raise BadInput(f"optimizer must be one of {', '.join(known)}, not {self.optimizer!r}")
        if shared := sorted(set(self.train_seeds or ()) & set(self.test_seeds)):
            raise BadInput(
                f"train_seeds and test_seeds overlap in {len(shared)} seeds, from {shared[0]}; the test would not be "
                "fresh. Change one of them"
            )
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of its optimizer. A campaign's other optimizers may have needed more."""
        return self.part({"rapoa": Settings, "acon": AconSettings}.get(self.optimizer, Asking))

    def within(self, size: int, searching: bool) -> Self:
        """For a game with only so many episodes. By default all are tested, or the last quarter after a search."""
        test = self.test_seeds
        if "test_seeds" not in self.model_fields_set:
            free = sorted({*range(size)} - {*(self.train_seeds or ())})
            test = tuple(free[-max(1, size // 4) :] if searching and not self.train_seeds else free)
        train = self.train_seeds or tuple(sorted({*range(size)} - {*test}))
        if not test or max(*test, *train, 0) >= size or (searching and not train):
            raise BadInput(f"{self.env} has only the seeds 0-{size - 1}, and a search needs some that are not tested.")
        return self.model_copy(update={"test_seeds": test, "train_seeds": train or None})

    @property
    def training_seeds(self) -> Sequence[int]:
        """Unless given: from 42 upward, passing over the test seeds, and enough for a fresh bag in every cycle."""
        cycles, episodes = self.limits
        bags = (
            int(min(cycles, episodes // self.bag_size, MAX_SEEDS // self.bag_size)) if self.protocol == "paper" else 0
        )
        test = set(self.test_seeds)
        free = (seed for seed in itertools.count(FIRST_SEED) if seed not in test)
        return self.train_seeds or list(
            itertools.islice(free, max(TRAINING_SEEDS, bags * self.bag_size + self.pool_size))
        )


def load_config(flags: dict[str, Any]) -> Config:
    return Config.checked(load_values(flags))


def load_values(flags: dict[str, Any]) -> dict[str, Any]:
    """Of a campaign's file, this takes the first task and the first condition."""
    base, flagged = load_layers(flags)
    if "conditions" in base or not isinstance(base.get("tasks", 0), int):  # ACON has a number of tasks
        campaign = {key: base.pop(key, None) for key in CAMPAIGN_KEYS}
        base |= {"env": parse_names(campaign["tasks"])[0]} if campaign["tasks"] else {}
        base |= next(iter(conditions_of(campaign["conditions"]).values()), {})
        logging.getLogger("rapoa").warning("This takes the first job of a campaign. `rapoa campaign` runs them all.")
    return base | flagged


def conditions_of(value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict | None) or not all(isinstance(each, dict | None) for each in (value or {}).values()):
        raise BadInput("conditions must give each name its settings, as in `conditions: {LSP: {pressure: lsp}}`.")
    return {str(name): settings_of(settings or {}) for name, settings in (value or {}).items()}
