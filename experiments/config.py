"""A job's settings. Flags override the YAML file, which overrides the environment, which overrides `.env`."""

import io
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import dotenv
import yaml
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, model_validator

from ..external.files import read_text
from ..optimizers import Settings
from ..optimizers.acon import AconSettings
from ..optimizers.rivals import RIVALS
from ..optimizers.settings import Asking, checked, choice_name
from ..programs import AGENTS, Compression
from .compressing import kind_name, translated

SHIPPED = Path(__file__).with_name("configs")
MAX_SEEDS = 100_000
FIRST_SEED, TRAINING_SEEDS = 42, 400
PREFIX = "RAPOA_"
CAMPAIGN_KEYS = ("tasks", "conditions", "run_seeds", "transfer", "transfer_models")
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
        if not (match := re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", part)) or int(match[1]) > int(
            match[2] or match[1]
        ):
            raise ValueError(f"{part!r} is neither a seed nor a rising range such as 500-519")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not 0 < sum(map(len, spans)) <= MAX_SEEDS:
        raise ValueError(f"give from 1 to {MAX_SEEDS:,} seeds")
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
        raise ValueError(f"choose one of {', '.join(AGENTS)}, or give my_module:Class")
    return name


def run_seeds(values: dict[str, Any], default: str) -> tuple[int, ...]:
    """Takes them out of a batch's settings. A single `seed` stands for them."""
    single = values.pop("seed", default)
    try:
        return parse_seeds(values.pop("run_seeds", single))
    except ValueError as error:
        raise ValueError(f"Bad setting run_seeds: {error}.") from None


def _compression(value: Any) -> Any:
    """A name alone stands for the kind."""
    options = {"kind": value} if isinstance(value, str) else value
    if not isinstance(options, dict):
        return options
    options = {key: kind_name(each) if key == "kind" else each for key, each in settings_of(options).items()}
    return checked(Compression, options).model_dump(exclude_unset=True)


Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds)]
Addresses = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class RoleModel(BaseModel, extra="forbid", frozen=True):
    """What a role's model does not share with the job's."""

    model: str | None = None
    api_base: Addresses | None = None
    sampling: dict[str, Any] = {}


class Connection(Asking, frozen=True):
    """What every command that asks a model is told: the models, the folder and any saved program."""

    program: str | None = None
    model: str | None = None
    api_base: Addresses = ()
    sampling: dict[str, Any] = Field(default={})  # sent with every request, such as reasoning_effort
    roles: dict[str, RoleModel] = Field(default={})
    patience: float = Field(default=180, ge=0)
    timeout: float = Field(default=900, gt=0)
    num_threads: int | None = Field(
        default=None, ge=1, le=1024, validation_alias=AliasChoices("workers", "num_threads")
    )
    out: str | None = None

    @model_validator(mode="after")
    def _keyless(self) -> Self:
        for sampling in (self.sampling, *(role.sampling for role in self.roles.values())):
            if secret := next((name for name in sampling if re.search("key|header", name, re.IGNORECASE)), None):
                raise ValueError(f"sampling is saved with the run, so it cannot hold {secret}. Use RAPOA_API_KEY")
        return self


class Config(Connection, Settings, AconSettings, frozen=True):
    env: str = "babyai/goto"
    agent: Annotated[str, BeforeValidator(agent_name)] = "spa"
    prompts: Literal["plain", "guided"] = "plain"
    history: int | None = Field(default=None, ge=0)
    max_steps: int | None = Field(default=None, ge=1)
    optimizer: Annotated[str, BeforeValidator(optimizer_name)] = "rapoa"  # or a rival, or "none" in a campaign
    compression: Annotated[dict[str, Any] | None, BeforeValidator(_compression)] = None  # the fields of `Compression`
    guidelines: dict[str, str] = Field(default={})  # files, by compressor

    train_seeds: Seeds | None = None
    test_seeds: Seeds = tuple(range(500, 520))
    test_inference_seeds: Seeds = (2,)

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.optimizer not in (known := ("rapoa", "acon", *RIVALS, "none")):
            raise ValueError(f"optimizer must be one of {', '.join(known)}, not {self.optimizer!r}")
        if shared := sorted(set(self.train_seeds or ()) & set(self.test_seeds)):
            raise ValueError(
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
            free = [seed for seed in range(size) if seed not in (self.train_seeds or ())]
            test = tuple(free[-max(1, size // 4) :] if searching and not self.train_seeds else free)
        train = self.train_seeds or tuple(sorted({*range(size)} - {*test}))
        if not test or max(*test, *train, 0) >= size or (searching and not train):
            raise ValueError(
                f"{self.env} has only the seeds 0-{size - 1}, and a search needs some that are not tested."
            )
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


def load_dotenv() -> None:
    if Path(".env").is_file():
        dotenv.load_dotenv(stream=io.StringIO(read_text(Path(".env"))))


def load_config(flags: dict[str, Any]) -> Config:
    return Config.checked(load_values(flags))


def load_values(flags: dict[str, Any]) -> dict[str, Any]:
    """Of a campaign's file, this takes the first task and the first condition."""
    base, flagged = load_layers(flags)
    if base.keys() & {"tasks", "conditions"}:
        campaign = {key: base.pop(key, None) for key in CAMPAIGN_KEYS}
        base |= {"env": parse_names(campaign["tasks"])[0]} if campaign["tasks"] else {}
        base |= next(iter(conditions_of(campaign["conditions"]).values()), {})
        logging.getLogger("rapoa").warning("This takes the first job of a campaign. `rapoa campaign` runs them all.")
    return base | flagged


def conditions_of(value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict | None) or not all(isinstance(each, dict | None) for each in (value or {}).values()):
        raise ValueError("conditions must give each name its settings, as in `conditions: {LSP: {pressure: lsp}}`.")
    return {str(name): settings_of(settings or {}) for name, settings in (value or {}).items()}


def load_layers(flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the environment and the file say, and what the flags say."""
    flags = dict(flags)
    load_dotenv()
    variables = {
        name.upper().removeprefix(PREFIX): v for name, v in os.environ.items() if name.upper().startswith(PREFIX)
    }
    layers = [{name: value for name, value in variables.items() if name != "API_KEY" and value}]
    if name := flags.pop("config", None):
        path = _find(name)
        layers.append(translated(settings_of(_parse(read_text(path), str(path))), path.parent))
    settings = set_values(flags.pop("set", ()))
    flagged = {setting_name(key) for layer in settings for key in layer} - {
        "compression"
    }  # `--set KEY=` restores the default
    return {k: v for k, v in settings_of(*layers).items() if k not in flagged}, settings_of(*settings, flags)


def set_values(pairs: Sequence[str]) -> list[dict[Any, Any]]:
    settings = []
    for setting in pairs:
        key, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, such as threshold=0.02, not {setting!r}.")
        settings.append(_parse(f"{key}: {value}", f"--set {key}"))
    return settings


def settings_of(*layers: dict[Any, Any]) -> dict[str, Any]:
    values = {setting_name(key): value for layer in layers for key, value in layer.items()}
    return {key: value for key, value in values.items() if value is not None}


def setting_name(key: object) -> str:
    key = re.sub(r"[-\s]", "_", str(key).strip().lower())
    return "workers" if key == "num_threads" else key


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def parse_value(text: str) -> Any:
    """A single word or number, as YAML reads it."""
    value = _parse(f"value: {text}", repr(text))["value"]
    return value if isinstance(value, int | float) else text


def _find(name: str) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / f"{name.lower()}.yaml"):
        if path.is_file():
            return path
    raise ValueError(f"{name!r} is neither a file nor a shipped config. Those are: {', '.join(shipped())}.")


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := setting_name(key.value)) in seen:
                raise yaml.YAMLError(f"{name} is given twice, the second time in line {key.start_mark.line + 1}")
            seen.add(name)
        return super().construct_mapping(node, deep)


def _parse(text: str, source: str) -> dict[Any, Any]:
    try:
        values = yaml.load(text.expandtabs(2), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which might hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ValueError(f"{source} is not valid YAML: {error.problem}, in line {line}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{source} is not valid YAML: {error}.") from None
    if not isinstance(values, dict | None):
        raise ValueError(f"{source} must hold one `setting: value` on each line.")
    return values or {}
