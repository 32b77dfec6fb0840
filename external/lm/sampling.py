"""`sampling`: the settings that go with every request, as a config file or a flag gives them."""

from collections.abc import Mapping
from typing import Any

from ...envs.errors import BadInput
from ...programs.runtime.secrets import secrets_in
from ...programs.runtime.terms import LIMITS

KINDS: dict[str, Any] = {
    **dict.fromkeys((*LIMITS, "top_k", "seed"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty"), float),
    "repetition_penalty": float,
    "reasoning_effort": lambda text: text.strip().lower(),
    "stop": str,
}
OWN_SETTINGS = ("model", "api_base", "patience", "timeout")


def checked_sampling(given: dict[str, Any]) -> dict[str, Any]:
    """A setting that is not known here keeps its spelling, on which its provider may insist."""
    for name, _ in secrets_in({name: value for name, value in given.items() if name != "stop"}):
        raise BadInput(f"it is saved with the run, so it cannot hold {name}. Use RAPOA_API_KEY or RAPOA_API_HEADERS")
    values = {}
    for key, value in given.items():
        name = key.strip().lower().replace("-", "_").replace(" ", "_")
        if name in OWN_SETTINGS:
            raise BadInput(f"{name} is a setting of its own. Move it out of sampling")
        try:  # a number may be quoted, or such as 1e-1, which YAML takes for a text
            values[name if name in KINDS else key] = (
                KINDS[name](value) if name in KINDS and type(value) is str else value
            )
        except ValueError:
            raise BadInput(f"{name} must be a number, not {value!r}") from None
    return values


def role_sampling(common: Mapping[str, Any], own: Mapping[str, Any], helper: bool) -> dict[str, Any]:
    """Limits on the program's replies would cut off a helper's, such as the analyzer's, so they stay behind."""
    kept_back = {*LIMITS, "stop"} if helper else set(LIMITS) if own.keys() & set(LIMITS) else set()
    return {name: value for name, value in common.items() if name not in kept_back} | dict(own)
