"""`appworld/<split>`: AppWorld's everyday tasks, played through its real server. Seed n is the split's nth task."""

import functools
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....envs import Observation, TextEnv
from ....envs.errors import BadInput
from ...processes import Workers
from .install import SETUP, home, python, root
from .server import Server, ServerFailed, can_isolate

OUTPUT_CHARS = 20_000  # of what one snippet prints; a runaway loop must not fill the model's context
CRASHED = "Execution failed. The code ended the Python process. Everything is as it was before it ran."


class AppWorld(TextEnv):
    """With `experiment`, each episode's output is kept under that name, where `appworld evaluate` looks for it.

    The model's code runs only in a sandbox, unless it is `trusted`.
    """

    game, agent = "appworld", "code"
    default_action = 'print("No code was found. Write it in one block, between ```python and ```.")'
    step_cap = 50

    def __init__(self, task: str, experiment: str | None = None, trusted: bool = False) -> None:
        super().__init__()
        splits = root() / "data" / "datasets"
        if not (python().exists() and splits.is_dir()):
            raise BadInput(f"AppWorld is not set up in {home()}. Run `{SETUP}`.")
        if task not in (known := sorted(file.stem for file in splits.glob("*.txt"))):
            raise BadInput(f"AppWorld has no split {task!r}. It has: {', '.join(known)}.")
        if experiment is not None and not re.fullmatch(r"\w[\w.-]*", str(experiment)):
            raise BadInput("An experiment's name may hold letters, digits, `_`, `.` and `-`.")
        if not (trusted is True or can_isolate()):
            raise BadInput(
                "bubblewrap does not work here, so the model's code could reach your files and the network. Install "
                f"it, or on a machine with nothing to lose, such as a container, play appworld/{task}?trusted=true."
            )
        self.ids = [line.partition(":")[0] for line in (splits / f"{task}.txt").read_text("utf-8-sig").split()]
        self.size, self._experiment, self._server = len(self.ids), experiment, None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        seed = int(self.np_random.integers(len(self.ids))) if seed is None else seed
        if not 0 <= seed < len(self.ids):
            raise BadInput(f"this split has the seeds 0-{len(self.ids) - 1}")
        self._mission = ""
        if options:  # there is no random play, and no solver
            return self._seen(""), {}
        self._task, self._played = self.ids[seed], []
        task = self._twice(lambda server: server.about)
        boss = task["supervisor"]
        self._mission = (
            f"Your supervisor is {boss['first_name']} {boss['last_name']} ({boss['email']}, {boss['phone_number']}).\n"
            f"Task: {task['instruction']}"
        )
        return self._seen(""), {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        code = action if self.accepts(action) else self.default_action
        try:
            printed = self._twice(lambda server: server.ask("execute", code=code))
            self._played.append(code)
        except ServerFailed:
            # If a server does work without this code, the code is at fault, and would be again at every resume.
            self._restored()
            printed = CRASHED
        if len(printed) > OUTPUT_CHARS:
            printed = f"{printed[:OUTPUT_CHARS]}\n[{len(printed) - OUTPUT_CHARS:,} more characters]"
        stopped = bool(self._twice(lambda server: server.ask("task_completed")))  # also if the agent gives up
        reward, info = self.finish() if stopped else (0.0, {})
        return self._seen(printed), reward, stopped, False, info

    def finish(self) -> tuple[float, dict[str, Any]]:
        keep = root() / "experiments" / "outputs" / str(self._experiment) if self._experiment else None
        verdict = self._twice(lambda server: server.evaluate(keep))
        failed = "; ".join(" ".join(failure["requirement"].split()) for failure in verdict["failures"])
        return float(verdict["success"]), {"won": verdict["success"], "report": failed and f"Not met: {failed}"}

    def close(self) -> None:
        server, self._server = self._server, None
        if server and server.end():
            _servers(root()).give_back(server)

    def _twice[T](self, request: Callable[[Server], T]) -> T:
        """A server that was killed is replaced, once."""
        with suppress(ServerFailed):
            return request(self._restored())
        return request(self._restored())

    def _restored(self) -> Server:
        """A living server, in the state that the episode's code has led to."""
        if not (self._server and self._server.alive):
            self.close()
            self._server = _servers(root()).take()
            self._server.begin(self._task)
            for code in self._played:
                self._server.ask("execute", code=code)
        return self._server

    def _seen(self, text: str) -> Observation:
        return Observation(mission=self._mission, text=text)


@functools.cache
def _servers(data_root: Path) -> Workers[Server]:
    return Workers(functools.partial(Server, data_root))
