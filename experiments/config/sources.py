"""Where settings come from. Flags override the YAML file, which overrides the environment, which overrides `.env`."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dotenv.main
import dotenv.parser
import yaml

from ...envs.errors import BadInput
from ...external.files import read_text
from .compressing import translated

SHIPPED = Path(__file__).with_name("configs")
PREFIX = "RAPOA_"
OURS = re.compile(r"(?i)\b(rapoa|mlflow)_|_api_key\b")  # of the variables in a `.env`, which other tools may share
DEEPEST = 20  # levels of YAML; a campaign's deepest setting has 7


def load_layers(flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the environment and the file say, and what the flags say."""
    flags = dict(flags)
    load_dotenv()
    variables = {n.upper().removeprefix(PREFIX): v for n, v in os.environ.items() if n.upper().startswith(PREFIX)}
    layers = [{name: value for name, value in variables.items() if name != "API_KEY" and value}]
    if name := flags.pop("config", None):
        path = _find(name)
        if not (file := _parse(read_text(path), str(path))):
            raise BadInput(f"{path} holds no settings.")
        layers.append(translated(settings_of(file), path.parent))
    settings = set_values(flags.pop("set", ()))
    # `--set KEY=` restores the default.
    flagged = {setting_name(key) for layer in settings for key in layer} - {"compression"}
    return {k: v for k, v in settings_of(*layers).items() if k not in flagged}, settings_of(*settings, flags)


def load_dotenv() -> None:
    """A line of ours that cannot be read is refused, since it may hold a cap."""
    if not Path(".env").is_file():
        return
    text = read_text(Path(".env"))
    for entry in dotenv.parser.parse_stream(io.StringIO(text)):
        lines = entry.original.string  # with the blank ones before it
        if (entry.error or entry.key) and entry.value is None and OURS.search(lines):
            line = entry.original.line + lines[: -len(lines.lstrip())].count("\n")
            raise BadInput(f"Line {line} of .env is not of the form NAME=VALUE.")
    for name, value in dotenv.main.DotEnv(None, io.StringIO(text), override=False).dict().items():
        if value is not None:
            os.environ.setdefault(name.upper() if OURS.search(name) else name, value)


def set_values(pairs: Sequence[str]) -> list[dict[Any, Any]]:
    settings = []
    for setting in pairs:
        key, equals, value = setting.partition("=")
        if not equals:
            raise BadInput(f"--set takes KEY=VALUE, such as threshold=0.02, not {setting!r}.")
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
