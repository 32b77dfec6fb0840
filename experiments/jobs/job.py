"""Turns settings into a run of an agent in a game."""

import inspect
import math
from pathlib import Path
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...envs.registry import constants, imported
from ...external.files import read_prompt
from ...metrics import episode_return
from ...optimizers import Rival
from ...programs import AGENTS, Agent, compressed, load_agent
from ..config.settings import Config
from .run import HELPERS, Run


class Job(Run):
    config: Config

    def __init__(self, command: str, config: Config, name: str | None = None) -> None:
        game = constants(config.env)
        if game.agent and "agent" not in config.model_fields_set:
            config = config.model_copy(update={"agent": game.agent})
        config = config.within(game.size, command == "optimize") if game.size else config
        if command == "optimize" and config.optimizer not in ("rapoa", "acon"):
            if config.limits[1] == math.inf:
                raise BadInput(f"{config.optimizer} has no cycles. Give it max_episodes.")
            Rival(config.optimizer, episode_return, **config.settings)  # refuses a budget that is too small
        name = Path(name or config.env.partition("?")[0].replace(":", "-")).stem
        super().__init__(command, config, name, _agent(config), () if command == "evaluate" else HELPERS)


def _agent(config: Config) -> Any:
    options = config.model_dump(include={"history", "max_steps"}, exclude_none=True)
    if ":" in config.agent:
        agent = _own_agent(config)
    else:
        agent = None if config.program else AGENTS[config.agent](config.prompts, **options)
    if config.program:
        agent = load_agent(Path(config.program).expanduser(), agent)
    if not isinstance(agent, Agent):
        if options := options or config.model_dump(include={"compression"}, exclude_none=True):
            raise BadInput(f"{config.agent} plays its own episodes, so {next(iter(options))} cannot be set.")
        return agent
    agent.configure(options.get("history", agent.window), options.get("max_steps", agent.max_steps))
    if config.compression is not None or config.guidelines:
        kept = agent.compression.model_dump() if agent.compression else {}
        guidelines = {name: read_prompt(Path(file).expanduser()) for name, file in config.guidelines.items()}
        agent = compressed(agent, guidelines=guidelines, **kept | (config.compression or {}))
    if agent.compression:
        agent.compression.prepare()
    return agent.for_env(config.env)


def _own_agent(config: Config) -> dspy.Module:
    kind = imported(config.agent)
    takes = inspect.signature(kind.__init__ if isinstance(kind, type) else kind).parameters
    try:
        agent = kind(**({"prompts": config.prompts} if "prompts" in takes else {}))
    except Exception as error:
        raise BadInput(f"{config.agent} cannot be made: {type(error).__name__}: {error}") from error
    forward = inspect.getattr_static(type(agent), "forward", None)
    if not (
        isinstance(agent, dspy.Module) and forward and {"env", "seed"} <= inspect.signature(forward).parameters.keys()
    ):
        raise BadInput(f"{config.agent} must be a rapoa.programs.Agent, or a dspy.Module with forward(env, seed).")
    return agent
