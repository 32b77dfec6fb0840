"""The optimizers that a job can name. A new one is a module here, and a line in `METHODS`."""

from ...envs.errors import BadInput
from ...optimizers.baselines.rivals import RIVALS
from .acon import Acon
from .arc import Arc, Configurations
from .method import Method
from .rapoa import Rapoa
from .rivals import Rivals

METHODS: dict[str, type[Method]] = {
    "rapoa": Rapoa,
    **dict.fromkeys(RIVALS, Rivals),
    "acon": Acon,
    "arc": Arc,
    **dict.fromkeys(("best-fixed", "grid", "greedy"), Configurations),
    "none": Method,
}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise BadInput(f"Unknown optimizer {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
