"""Saved agents: the JSON file that DSPy's `save` writes, which also says which agent it holds."""

from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ..compression.context import Compression
from ..runtime.stored import loading
from .agent import Agent
from .conversation import Chat, CodeAgent
from .robust_cot import RobustCoT
from .spa import SPA

AGENTS = {agent.name: agent for agent in (SPA, RobustCoT, Chat, CodeAgent)}


def load_agent(path: str | Path, own: Any = None) -> Agent:
    """Rebuild whichever shipped agent a file holds, or load it into the user's `own`.

    The file never chooses a model or a server, and never has a module imported.
    """
    with loading(Path(path), "Give a file written by `rapoa optimize` or by an agent's `save`.") as state:
        if own is None and (kind := state["rapoa"]["agent"]) not in AGENTS:
            raise BadInput(f"it holds the agent {kind!r:.80}, whose class must be given too (--agent)")
        agent = own or AGENTS[state["rapoa"]["agent"]]()
        if compression := state.get("rapoa", {}).get("compression"):
            agent.compress(Compression(**compression))
        for name, _ in agent.named_predictors():
            saved = state[name]
            if not isinstance(saved["signature"]["instructions"], str):
                raise TypeError(f"the {name}'s instructions are not text")
            state[name] = {"signature": saved["signature"], "demos": [dict(d) for d in saved["demos"]], "lm": None}
        agent.load_state(state)
    return agent
