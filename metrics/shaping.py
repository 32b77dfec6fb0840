"""ARC's rewards: correctness, less what the answer cost."""

import math
from collections.abc import Sequence
from typing import Any

CORRECT, CALL, TOKEN = 5.0, -0.02, -0.03 / 3584
NEW_ATOM, REPEATED_ATOM = 0.02, -0.01
REWARDED_USES = 3  # so that calling tools for its own sake cannot outweigh being right
FAILED_TOKENS = 4096  # so that a call that fails never looks cheap


def doublings(pred: Any) -> float:
    """A `Workflow`'s tokens, as a power of two. Where a server counts none, its calls stand in."""
    return math.log2(FAILED_TOKENS if pred is None else max(pred.tokens, pred.calls, 1))


def priced_reward(score: float, pred: Any, token_price: float) -> float:
    """Each doubling of the tokens costs `token_price`, whether the prompts are long or short."""
    return score - token_price * doublings(pred)


def shaped_reward(
    score: float, pred: Any, atoms: Sequence[Sequence[str]] = (), tool_bonus: float = 0.1, scale: float = 1.0
) -> float:
    """The reward of ARC's paper.

    `pred` is a `Workflow`'s prediction, or None if it failed, and `score` its metric, from 0 to 1.
    """
    if pred is None:
        return CORRECT * scale * score + CALL + TOKEN * FAILED_TOKENS
    used, offered = min(pred.tools_used, REWARDED_USES), pred.tools_offered
    if used:
        share = min(used / offered, 1)
        tools = used * (tool_bonus + 0.2 * score) + 0.3 * share * (share >= 0.5)
    else:
        tools = -offered * (0.5 + 0.3 * (1 - score))
    prompts = sum(NEW_ATOM * len(set(each)) + REPEATED_ATOM * (len(each) - len(set(each))) for each in atoms)
    return CORRECT * scale * score + CALL * pred.calls + TOKEN * pred.tokens + tools + prompts
