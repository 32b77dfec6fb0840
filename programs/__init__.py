"""DSPy modules: agents and their records, compression and workflows; and the errors that stop a run."""

from ..envs.errors import BadInput
from .agents.agent import Agent
from .agents.conversation import Chat, CodeAgent
from .agents.robust_cot import RobustCoT
from .agents.saved import AGENTS, load_agent
from .agents.spa import SPA
from .compression.context import Compression, compressed
from .records import Step, Trajectory
from .runtime.adapter import LeanAdapter
from .runtime.failures import BudgetSpent, EnvironmentFailed, Outage, Refused, RunStopped, SetupError
from .runtime.usage import Usage
from .workflows import Tools, Workflow, load_workflow

__all__ = [
    "AGENTS",
    "SPA",
    "Agent",
    "BadInput",
    "BudgetSpent",
    "Chat",
    "CodeAgent",
    "Compression",
    "EnvironmentFailed",
    "LeanAdapter",
    "Outage",
    "Refused",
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
