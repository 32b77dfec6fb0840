"""Programs that answer questions: nine workflows, four tools, and a policy that chooses among them."""

from .configuration import WORKFLOWS, Configuration
from .program import Workflow, load_workflow
from .tools import Tools

__all__ = ["WORKFLOWS", "Configuration", "Tools", "Workflow", "load_workflow"]
