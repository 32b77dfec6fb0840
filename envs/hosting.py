"""Games that are played in another process: they need another Python, print, or draw on the global random state."""

import atexit
import functools
import json
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from .base import Observation, TextEnv
from .errors import BadInput


class Host:
    """One process, which holds any number of episodes and answers one request at a time."""

    def __init__(self, python: Path) -> None:
        # A game that asks a model of its own would spend outside every cap, so it gets no key.
        variables = {n: v for n, v in os.environ.items() if not n.endswith("_KEY") and n != "PYTHONPATH"}
        self._process: Any = subprocess.Popen(
            [python, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"},
            text=True,
            start_new_session=True,  # it ends when its input closes, and Ctrl-C does not reach it
        )
        self._lock, self._asked = threading.Lock(), 0
        atexit.register(self.stop)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            self._asked += 1
            with suppress(OSError, ValueError):
                print(json.dumps([self._asked, method, arguments]), file=self._process.stdin, flush=True)
            # A caller that was interrupted has left its reply behind.
            reply = next((r for r in map(json.loads, self._process.stdout) if r["number"] == self._asked), None)
        if reply is None:
            raise RuntimeError(f"the game's process ended with status {self._process.wait()}")
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def stop(self) -> None:
        with suppress(OSError):
            self._process.stdin.close()


_HOSTS: dict[Path, Host] = {}
_STARTING = threading.Lock()


def host_of(python: Path) -> Host:
    with _STARTING:
        if python not in _HOSTS or not _HOSTS[python].alive:
            _HOSTS[python] = Host(python)
        return _HOSTS[python]


class Hosted(TextEnv):
    """Stands for an engine, of which the other process makes one for each episode. `worker.py` describes engines."""

    engine: ClassVar[str]  # `module:Class`, within `games`
    free = True

    def __init__(self, task: str, **options: Any) -> None:
        self._recipe, self._episode = json.dumps([self.engine, task, options]), None
        self._python, (actions, self.default_action, self.step_cap) = _described(type(self), self._recipe)
        self.actions = tuple(actions)
        super().__init__()

    @staticmethod
    def python() -> Path:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        self._host = host_of(self._python)
        seed = int(self.np_random.integers(2**31) if seed is None else seed)
        self._episode, (observation, info) = self._host.ask("begin", self._recipe, seed)
        return observation, info

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        return tuple(self._host.ask("step", self._episode, action if self.accepts(action) else self.default_action))

    def possible_actions(self) -> tuple[str, ...]:
        if self.actions or not self._episode:
            return self.actions
        return tuple(self._host.ask("moves", self._episode, int(self.np_random.integers(2**31))))

    def close(self) -> None:
        episode, self._episode = self._episode, None
        if episode and self._host.alive:
            self._host.ask("end", episode)


@functools.cache
def _described(kind: type[Hosted], recipe: str) -> tuple[Path, Any]:
    python = kind.python()
    try:
        return python, host_of(python).ask("describe", recipe)
    except RuntimeError as error:
        raise BadInput(f"{kind.game}/{json.loads(recipe)[1]} cannot be made: {error}") from None
