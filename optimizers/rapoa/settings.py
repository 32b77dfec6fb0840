"""RAPOA's settings."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from ...envs.errors import BadInput
from ..core.settings import EPISODES, Asking, AskingOptions

PAPER_ONLY = ("rule", "pressure", "bag_size", "analyzed", "pool_size")
RACE_ONLY = ("width", "max_growth", "short_looks")


class Settings(Asking, frozen=True):
    """RAPOA's own settings, beside those that every optimizer takes."""

    protocol: Literal["race", "paper"] = "race"
    threshold: float = 0.05  # δ: the least gain in mean score for which an edit is kept; -inf accepts always
    cycles: int | None = Field(default=None, ge=0)  # calls of the proposer
    modules: str = "both"  # what may be edited: "both" (all), "random" (one drawn each cycle) or a predictor's name

    rule: Literal["mean", "wilcoxon"] = "mean"
    pressure: Literal["hsp", "lsp"] = "hsp"
    bag_size: int = Field(default=18, ge=1)
    analyzed: int = Field(default=6, ge=1)
    pool_size: int = Field(default=20, ge=0)

    width: int | None = Field(default=None, ge=1, le=1024)  # episodes under way at once
    max_growth: int = Field(default=4000, ge=0)  # characters that a prompt may gain over its start
    short_looks: bool = True  # whether an agent's edit is screened on labelled steps before it plays episodes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if math.isnan(self.threshold):
            raise BadInput("threshold must be a number")
        other, foreign = ("paper", PAPER_ONLY) if self.protocol == "race" else ("race", RACE_ONLY)
        for name in foreign:
            if getattr(self, name) != Settings.model_fields[name].default:
                raise BadInput(f"{name} belongs to the {other} protocol; remove it, or choose that protocol")
        if self.analyzed > self.bag_size:
            raise BadInput(f"analyzed ({self.analyzed}) cannot exceed bag_size ({self.bag_size})")
        return self

    @property
    def limits(self) -> tuple[float, float]:
        """A protocol's own default holds only if neither is given."""
        if self.cycles is None and self.max_episodes is None:
            return (20, math.inf) if self.protocol == "paper" else (math.inf, EPISODES)
        return math.inf if self.cycles is None else self.cycles, self.max_episodes or math.inf


class Options(AskingOptions, total=False):
    protocol: Literal["race", "paper"]
    threshold: float
    cycles: int | None
    modules: str
    rule: Literal["mean", "wilcoxon"]
    pressure: Literal["hsp", "lsp"]
    bag_size: int
    analyzed: int
    pool_size: int
    width: int | None
    max_growth: int
    short_looks: bool
