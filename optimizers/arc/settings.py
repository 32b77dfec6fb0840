"""ARC's settings."""

import math
from typing import Any, Literal

from pydantic import Field, model_validator

from ...programs.runtime.encoders import EMBEDDER
from ..core.settings import Common

EPISODES = 2000
PAPER = {
    "mask": False,
    "priors": False,
    "reuse": False,
    "structure_rate": 3e-4,
    "prompt_rate": 5e-5,
    "max_episodes": 20_000,
}


class ArcSettings(Common, frozen=True):
    preset: Literal["default", "paper"] = "default"  # "paper" gives the authors' values to what is not set
    algorithm: Literal["ppo", "grpo"] = "ppo"
    embedder: str = EMBEDDER
    atoms: Literal["built-in", "generated", "none"] = "built-in"  # generated ones are added to the built-in ones
    mask: bool = True  # whether heads that a workflow ignores, and atoms that are taken, cannot be chosen
    priors: bool = True  # whether features are standardized, and a new policy leans to few tools and atoms
    batch_size: int = Field(default=32, ge=2, le=1024)
    epochs: int = Field(default=4, ge=1)
    structure_rate: float = Field(default=1e-3, gt=0)
    prompt_rate: float = Field(default=3e-4, gt=0)
    clip: float = Field(default=0.2, gt=0)
    entropy_coef: float = Field(default=0.05, ge=0)
    kl_coef: float = Field(default=0, ge=0)
    tool_bonus: float = 0.1
    reward_scale: float = Field(default=1, gt=0)
    sft_epochs: int = Field(default=3, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, values: Any) -> Any:
        return PAPER | values if values.get("preset") == "paper" else values

    @property
    def limits(self) -> tuple[float, float]:
        return math.inf, self.max_episodes or EPISODES
