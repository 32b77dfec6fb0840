"""ARC's settings."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from ...programs.runtime.encoders import EMBEDDER
from ..core.settings import Common, CommonOptions, choice_name

EPISODES = {"thompson": 600, "ppo": 2000, "grpo": 2000}
ATOMS = ("built-in", "generated", "none")
# Settings that only PPO and GRPO read.
GRADIENT = {"epochs", "structure_rate", "prompt_rate", "clip", "entropy_coef", "kl_coef", "sft_epochs"}
GRADIENT |= {"tool_bonus", "reward_scale"}
PAPER = {
    "algorithm": "ppo",
    "mask": False,
    "priors": False,
    "reuse": False,
    "structure_rate": 3e-4,
    "prompt_rate": 5e-5,
    "max_episodes": 20_000,
}


class ArcSettings(Common, frozen=True):
    preset: Literal["default", "paper"] = "default"  # "paper" gives the authors' values to what is not set
    algorithm: Literal["thompson", "ppo", "grpo"] = "thompson"
    token_price: float = Field(default=0.03, ge=0, le=1)  # the score that a doubling of the tokens costs
    embedder: str = EMBEDDER
    atoms: str = "built-in"  # one of `ATOMS`, or a JSON file; generated ones and a file's are added to the built-in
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
        preset = PAPER if values.get("preset") == "paper" else {}
        usual = {name: preset.get(name, cls.model_fields[name].default) for name in sorted(GRADIENT)}
        tuned = [name for name, value in usual.items() if values.get(name, value) != value]
        if tuned and values.get("algorithm") == "thompson":
            raise ValueError(f"{tuned[0]} is for the algorithms ppo and grpo")
        return preset | ({"algorithm": "ppo"} if tuned else {}) | values

    @field_validator("atoms", mode="before")
    @classmethod
    def _atoms(cls, value: object) -> str:
        return choice_name(value) if choice_name(value) in ATOMS else str(value)

    @property
    def limits(self) -> tuple[float, float]:
        return math.inf, self.max_episodes or EPISODES[self.algorithm]


class ArcOptions(CommonOptions, total=False):
    """`ArcSettings` as keywords."""

    preset: Literal["default", "paper"]
    algorithm: Literal["thompson", "ppo", "grpo"]
    token_price: float
    embedder: str
    atoms: str | Path
    mask: bool
    priors: bool
    batch_size: int
    epochs: int
    structure_rate: float
    prompt_rate: float
    clip: float
    entropy_coef: float
    kl_coef: float
    tool_bonus: float
    reward_scale: float
    sft_epochs: int
