"""How much context a compressed agent needed. System prompts and the compressors' own calls do not count."""

from ..programs.records import Trajectory


def context_figures(trajectory: Trajectory) -> dict[str, float]:
    """ACON's token figures of an episode. Empty for an agent that is not compressed, which records no calls."""
    calls = [call for step in trajectory.steps if step.view for call in step.view.calls]
    if not (own := [call for call in calls if call.by_agent]):
        return {}
    return {
        "steps": len(trajectory.steps),
        "peak_tokens": max(call.read for call in own),
        "dependency": sum((call.read + 2 * call.written) * call.written / 2 for call in own),
        "agent_tokens": sum(call.read for call in own),
        "compressor_tokens": sum(call.read + call.written for call in calls if not call.by_agent),
    }
