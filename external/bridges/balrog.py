"""`balrog/<game>/<task>`: the games of a BALROG that the user has installed, in processes of its own Python."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from ...envs import Observation, TextEnv
from ...envs.errors import BadInput
from ..processes import Child, Workers

PYTHON = "BALROG_PYTHON"  # the variable that names the Python in which BALROG is installed, if not in ours


class Process(Child):
    def __init__(self, python: str) -> None:
        command = [python, "-c", Path(__file__).with_name("balrog_worker.py").read_text()]
        try:
            super().__init__(command)
        except OSError as error:
            raise BadInput(f"{PYTHON} names {python}, which cannot be run ({error.strerror}).") from None

    def ask(self, **request: Any) -> dict[str, Any]:
        self.tell(json.dumps(request))
        reply = json.loads(self.stdout.readline() or '{"error": "its process has ended"}')
        if "error" in reply:
            self.stop()
            raise RuntimeError(f"BALROG failed: {reply['error']}")
        return reply


class Balrog(TextEnv):
    """With `results`, BALROG's own evaluator runs each episode, and writes its logs and its summary in that folder."""

    game = "balrog"

    def __init__(self, task: str, results: str | None = None) -> None:
        game, _, task = task.partition("/")
        self._python, self._process = os.environ.get(PYTHON) or sys.executable, None
        self._task = {"game": game, "task": task, "results": results and str(Path(str(results)).resolve())}
        facts = _facts(self._python, game, task)
        self.actions, self.default_action = tuple(facts["actions"]), facts["default_action"]
        self.about, self.step_cap = facts["instructions"], facts["max_steps"]
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        self._process = _workers(self._python).take()
        task = self._task | {"results": None} if options else self._task  # random play is no result
        reply = self._process.ask(**task, seed=int(self.np_random.integers(2**31)) if seed is None else seed)
        self._over = False
        return reply["observation"], reply["info"]

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reply = self._process.ask(action=action)  # pyright: ignore[reportOptionalMemberAccess]
        self._over = reply["terminated"] or reply["truncated"]
        return reply["observation"], reply["reward"], reply["terminated"], reply["truncated"], reply["info"]

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.alive:
            if not self._over:
                process.ask(action=None)
            _workers(self._python).give_back(process)


@functools.cache
def _workers(python: str) -> Workers[Process]:
    return Workers(functools.partial(Process, python))


@functools.cache
def _facts(python: str, game: str, task: str) -> dict[str, Any]:
    process = _workers(python).take()
    try:
        facts = process.ask(game=game, task=task, results=None, seed=0)["facts"]
        process.ask(action=None)
    except (RuntimeError, OSError) as error:
        raise BadInput(
            f"{error}. balrog/GAME/TASK needs BALROG from its git repository (the package of that name on PyPI is "
            f"another). If it has an environment of its own, set {PYTHON} to that environment's python."
        ) from None
    _workers(python).give_back(process)
    return facts
