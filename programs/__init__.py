"""DSPy modules: the agents, the one episode loop and its record."""

from .adapter import LeanAdapter
from .agent import Agent
from .failures import BudgetSpent, EnvironmentFailed, Outage, RunStopped, SetupError
from .records import Step, Trajectory, Usage
from .robust_cot import RobustCoT
from .saved import AGENTS, load_agent
from .spa import SPA

__all__ = [
    "AGENTS",
    "SPA",
    "Agent",
    "BudgetSpent",
    "EnvironmentFailed",
    "LeanAdapter",
    "Outage",
    "RobustCoT",
    "RunStopped",
    "SetupError",
    "Step",
    "Trajectory",
    "Usage",
    "load_agent",
]
