"""Teleprompters, and what they share: rollouts, the budget and events."""

from .acon import ACON
from .arc import ARC
from .candidates import Candidate, Proposal
from .evaluation import Evaluation, evaluate
from .evidence import Evidence
from .rapoa import RAPOA
from .rivals import Rival
from .rollouts import Rollout
from .settings import Settings

__all__ = [
    "ACON",
    "ARC",
    "RAPOA",
    "Candidate",
    "Evaluation",
    "Evidence",
    "Proposal",
    "Rival",
    "Rollout",
    "Settings",
    "evaluate",
]
