"""Runs in BALROG's Python, and imports nothing of ours: JSON lines in, JSON lines out, until its input closes.

BALROG's evaluator plays every episode. Its agent is this process's input, and a null action ends the episode.
"""

import contextlib
import fcntl
import importlib
import json
import os
import sys
import tempfile
import types
import warnings
from pathlib import Path
from typing import Any

MISSION = "Win the game, as its instructions describe."
OUTPUT = os.fdopen(os.dup(1), "w")


def say(**reply: Any) -> None:
    print(json.dumps(reply), file=OUTPUT, flush=True)


def hear() -> dict[str, Any]:
    return json.loads(sys.stdin.readline() or sys.exit())


class Relay:
    """Is both the evaluator's agent and its view of the environment, since an agent is not told its rewards."""

    def __init__(self, env: Any) -> None:
        self.env, self.prompt_builder, self.stopping = env, self, False
        self.last: dict[str, Any] = {"reward": 0.0, "terminated": False, "truncated": False}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        return self.env.reset(**options) if options else None  # the agent is reset without any

    def update_instruction_prompt(self, instructions: str) -> None:
        names = self.env.env.language_action_space
        actions = list(map(str, names)) if hasattr(names, "__iter__") else []
        facts = {
            "actions": actions,
            "default_action": self.env.env.default_action,
            "max_steps": int(self.env.max_steps),
        }
        self.last["facts"] = facts | {"instructions": instructions}

    def act(self, seen: Any, prev_action: Any = None) -> Any:
        self.seen = seen
        self.tell()
        action = hear()["action"]
        self.stopping = action is None
        reply = self.env.env.default_action if self.stopping else action
        return types.SimpleNamespace(completion=reply, reasoning="", input_tokens=0, output_tokens=0)

    def step(self, action: str) -> Any:
        result = (self.seen, 0.0, False, True, {}) if self.stopping else self.env.step(action)
        self.seen, self.last = (
            result[0],
            {"reward": float(result[1]), "terminated": bool(result[2]), "truncated": bool(result[3])},
        )
        return result

    def tell(self) -> None:
        text = "\n".join(filter(None, (self.seen["text"].get(f"{term}_term_context") for term in ("long", "short"))))
        info = {"progress": float(self.env.get_stats().get("progression", 0))}
        say(observation={"mission": str(self.seen.get("mission") or MISSION), "text": text}, info=info, **self.last)


def play(game: str, task: str, seed: int, results: str | None) -> None:
    evaluator: Any = importlib.import_module("balrog.evaluator")
    config = importlib.import_module("omegaconf").OmegaConf.load(
        Path(evaluator.__file__).parent / "config" / "config.yaml"
    )
    config.envs.env_kwargs.seed = seed
    config.client.client_name = config.client.model_id = config.agent.type = "rapoa"
    if game not in config.eval.num_episodes:
        raise ValueError(f"it has no game {game!r}, only {', '.join(config.eval.num_episodes)}")
    relay = Relay(importlib.import_module("balrog.environments").make_env(game, task, config))
    evaluator.make_env = lambda *_: relay
    with tempfile.TemporaryDirectory() as scratch, open(os.devnull, "w") as null, contextlib.redirect_stderr(null):  # noqa: PTH123
        if results:
            Path(results, game, task).mkdir(parents=True, exist_ok=True)
        Path(results or scratch, game, task, task).parent.mkdir(
            parents=True, exist_ok=True
        )  # a task's name may hold a slash
        evaluator.Evaluator(game, config, output_dir=results or scratch).run_episode(task, relay, episode_idx=seed)
    if results:
        # Another episode may be writing its log. The one that ends last then sums up for all.
        with Path(results, ".lock").open("w") as lock, contextlib.suppress(json.JSONDecodeError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            importlib.import_module("balrog.utils").collect_and_summarize_results(results)
    with contextlib.suppress(AttributeError):  # not all of its games can be closed
        relay.env.close()
    relay.last["truncated"] |= not relay.last["terminated"]
    relay.tell()


def main() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # whatever a game prints must not pass for a reply
    warnings.simplefilter("ignore")
    while True:
        request = hear()
        try:
            play(**request)
        except Exception as error:
            say(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
