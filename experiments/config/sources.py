"""Where settings come from. Flags override the YAML file, which overrides the environment, which overrides `.env`."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dotenv
import yaml

from ...envs.errors import BadInput
from ...external.files import read_text
from .compressing import translated

SHIPPED = Path(__file__).with_name("configs")
PREFIX = "RAPOA_"
OURS = re.compile(r"(?i)\b(rapoa|mlflow)_|_api_key\b")  # of the variables in a `.env`, which other tools may share
SECRETS = ("API_KEY", "API_HEADERS")  # variables of ours that are no settings, and are never stored
CAMPAIGN_KEYS = ("tasks", "conditions", "run_seeds", "transfer", "transfer_models")
ALTERNATIVES = ({"env", "dataset"}, {"signature", "agent"})
DEEPEST = 20  # levels of YAML; a campaign's deepest setting has 7


class Layers(NamedTuple):
    base: dict[str, Any]  # what the environment and the file say
    flagged: dict[str, Any]
    plan: dict[str, Any]  # the keys of a campaign
    insisted: set[str]  # the user wrote these for this job. The environment and shipped configs serve many

    @property
    def values(self) -> dict[str, Any]:
        """For a single job. Of a campaign's file, this leaves out what makes it one."""
        return merged(self.base, self.flagged)


def load_layers(flags: dict[str, Any]) -> Layers:
    flags, file, name = dict(flags), {}, flags.get("config")
    load_dotenv()
    variables = {n.upper().removeprefix(PREFIX): v for n, v in os.environ.items() if n.upper().startswith(PREFIX)}
    variables = {name: value for name, value in variables.items() if name not in SECRETS and value}
    if flags.pop("config", None):
        path = _find(str(name))
        if not (file := _parse(read_text(path), str(path))):
            raise BadInput(f"{path} holds no settings.")
        file = translated(settings_of(file), path.parent)
    settings = set_values(flags.pop("set", ()))
    flagged = settings_of(*settings, flags)
    # `--set KEY=` restores the default, and a flag for one of two alternatives replaces either.
    replaced = {setting_name(key) for layer in settings for key, value in layer.items() if value is None}
    replaced |= {name for pair in ALTERNATIVES if flagged.keys() & pair for name in pair}
    base = {k: v for k, v in settings_of(variables, file).items() if k not in replaced}
    if "seed" in flagged:
        base.pop("run_seeds", None)
    plan = {
        key: layer.pop(key)
        for layer in (base, flagged)
        for key in CAMPAIGN_KEYS
        if key in layer and not (key == "tasks" and _is_count(layer[key]))
    }
    own = file.keys() if name and Path(name).expanduser().is_file() else ()
    return Layers(base, flagged, plan, {*flagged, *(base.keys() & own)})


def _is_count(value: Any) -> bool:
    """A campaign's `tasks` are names, and never reach a job. A number is ACON's setting."""
    return str(value).strip().isdecimal()


def load_dotenv() -> None:
    """A line of ours that cannot be read is refused, since it may hold a cap."""
    if not Path(".env").is_file():
        return
    text = read_text(Path(".env"))
    found = dotenv.dotenv_values(stream=io.StringIO(text))
    for number, line in enumerate(text.split("\n"), 1):
        entry = re.match(r"\s*(?:export\s+)?([^=#]*?)\s*(=|#|$)", line)
        if entry and OURS.search(entry[1]) and (entry[2] != "=" or entry[1].strip("'") not in found):
            raise BadInput(f"Line {number} of .env is not of the form NAME=VALUE.")
    before = set(os.environ)
    dotenv.load_dotenv(stream=io.StringIO(text))
    for name in filter(OURS.search, os.environ.keys() - before):
        os.environ.setdefault(name.upper(), os.environ.pop(name))


def set_values(pairs: Sequence[str]) -> list[dict[Any, Any]]:
    settings = []
    for setting in pairs:
        key, equals, value = setting.partition("=")
        if not equals:
            raise BadInput(f"--set takes KEY=VALUE, such as threshold=0.02, not {setting!r}.")
        settings.append(_parse(f"{key}: {value}", f"--set {key}"))
    return settings


def merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers override earlier ones, and do so in `sampling` key by key."""
    values = {name: value for layer in layers for name, value in layer.items()}
    if isinstance(values.get("sampling"), dict):
        parts = (layer["sampling"] for layer in layers if isinstance(layer.get("sampling"), dict))
        values["sampling"] = dict({setting_name(key): (key, v) for part in parts for key, v in part.items()}.values())
    return values


def settings_of(*layers: dict[Any, Any]) -> dict[str, Any]:
    values = merged(*({setting_name(key): value for key, value in layer.items()} for layer in layers))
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
    raise BadInput(f"{name!r} is neither a file nor a shipped config. Those are: {', '.join(shipped())}.")


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        if self._depth == DEEPEST:
            raise yaml.YAMLError(f"it is nested more than {DEEPEST} levels deep")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := setting_name(key.value)) in seen:
                raise yaml.YAMLError(f"{name} is given twice, the second time in line {key.start_mark.line + 1}")
            seen.add(name)
        return super().construct_mapping(node, deep)


def _parse(text: str, source: str) -> dict[Any, Any]:
    text = text.replace("\u00a0", " ")  # as copied from a web page
    indents = "".join(re.findall(r"(?m)^[ \t]+(?=[^\s#])", text))
    if " " in indents and "\t" in indents:
        raise BadInput(f"{source} is indented with both tabs and spaces, so its nesting is unclear. Use spaces.")
    try:
        values = yaml.load(text.expandtabs(2), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which might hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise BadInput(f"{source} is not valid YAML: {error.problem}, in line {line}.") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{source} is not valid YAML: {error}.") from None
    if not isinstance(values, dict | None):
        raise BadInput(f"{source} must hold one `setting: value` on each line.")
    return values or {}
