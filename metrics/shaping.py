"""ARC's reward: correctness, less what the answer cost."""

from collections.abc import Sequence
from typing import Any

CORRECT, CALL, TOKEN = 5.0, -0.02, -0.03 / 3584
NEW_ATOM, REPEATED_ATOM = 0.02, -0.01
REWARDED_USES = 3  # so that calling tools for its own sake cannot outweigh being right


def shaped_reward(
    score: float, pred: Any, atoms: Sequence[Sequence[str]] = (), tool_bonus: float = 0.1, scale: float = 1.0
) -> float:
    """`pred` is a `Workflow`'s prediction, whose tokens are measured, and `score` its metric, from 0 to 1."""
    used, offered = min(pred.tools_used, REWARDED_USES), pred.tools_offered
    if used:
        share = min(used / offered, 1)
        tools = used * (tool_bonus + 0.2 * score) + 0.3 * share * (share >= 0.5)
    else:
        tools = -offered * (0.5 + 0.3 * (1 - score))
    prompts = sum(NEW_ATOM * len(set(each)) + REPEATED_ATOM * (len(each) - len(set(each))) for each in atoms)
    return CORRECT * scale * score + CALL * pred.calls + TOKEN * pred.tokens + tools + prompts
