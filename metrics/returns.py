"""Scores of finished episodes."""

from typing import Any


def episode_return(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> float:
    """The DSPy metric for agents: the sum of the episode's rewards."""
    return float(pred.reward)
