"""DSPy modules: the agents, the one episode loop and its record."""

from .adapter import LeanAdapter
from .agent import Agent
from .arc import Tools, Workflow, load_workflow
from .compression import Compression, compressed
from .conversation import Chat, CodeAgent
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
    "Chat",
    "CodeAgent",
    "Compression",
    "EnvironmentFailed",
    "LeanAdapter",
    "Outage",
    "RobustCoT",
    "RunStopped",
    "SetupError",
    "Step",
    "Tools",
    "Trajectory",
    "Usage",
    "Workflow",
    "compressed",
    "load_agent",
    "load_workflow",
]
