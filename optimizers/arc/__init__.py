"""ARC: learns which workflow, tools, budgets and atoms each question deserves."""

from .baselines import ConfigurationSearch
from .optimizer import ARC

__all__ = ["ARC", "ConfigurationSearch"]
