"""The optimizers, their results, and `evaluate`."""

from .acon.optimizer import ACON
from .arc import ARC
from .baselines.rivals import Rival
from .core.candidates import Candidate, Proposal
from .core.evaluation import Evaluation, evaluate
from .core.result import Result
from .core.rollout import Rollout
from .rapoa.evidence import Evidence
from .rapoa.optimizer import RAPOA
from .rapoa.settings import Settings

__all__ = [
    "ACON",
    "ARC",
    "RAPOA",
    "Candidate",
    "Evaluation",
    "Evidence",
    "Proposal",
    "Result",
    "Rival",
    "Rollout",
    "Settings",
    "evaluate",
]
