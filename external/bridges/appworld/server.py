"""One AppWorld server, which runs the model's code and is therefore given as little as possible.

It gets no variable of ours, and a root folder that holds only its present task. Where bubblewrap works, it also gets no
network and sees no other file of the user's. It listens on a loopback socket that it inherits.
"""

import functools
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import urllib3

from ...lm.chat_server import HOST
from ...processes import Child
from .install import python

SHARED = ("base_dbs", "api_docs", "datasets")  # the folders of `data` that all tasks need
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime")
EXPERIMENT = "rapoa"
SNIPPET_SECONDS = 100
LAUNCHER = """
import os, socket, sys, threading
import uvicorn
from appworld.serve.environment import app
secret, leave = sys.stdin.readline().strip().encode(), os._exit
async def guarded(scope, receive, send):
    if scope["type"] == "http" and (b"x-secret", secret) in scope["headers"]:
        await app(scope, receive, send)
threading.Thread(target=lambda read=os.read: (read(0, 1), leave(0)), daemon=True).start()
config = uvicorn.Config(guarded, lifespan="off", log_level="critical", timeout_keep_alive=86400)
uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
"""


class ServerFailed(RuntimeError):
    """It has died or gave no answer, and is stopped."""


class Server(Child):
    def __init__(self, root: Path) -> None:
        self._data, self._task = root / "data", None
        self._folder = tempfile.TemporaryDirectory(prefix="appworld-", ignore_cleanup_errors=True)
        self._root = own = Path(self._folder.name).resolve()
        for path in (own / "data" / "tasks", own / "experiments"):
            path.mkdir(parents=True)
        shared = [path.resolve() for name in SHARED if (path := self._data / name).exists()]
        for path in shared:
            (own / "data" / path.name).symlink_to(path)
        secret = secrets.token_hex(16)
        variables = {
            "APPWORLD_ROOT": str(own),
            "APPWORLD_CACHE": "/tmp/cache",
            "HOME": str(own / "experiments"),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        with socket.create_server((HOST, 0)) as listener, (own / "log").open("w") as log:
            command = [*_sandbox(own, shared), python(), "-I", "-c", LAUNCHER, str(listener.fileno())]
            super().__init__(command, stdout=log, stderr=log, cwd=own, env=variables, pass_fds=[listener.fileno()])
            port = listener.getsockname()[1]
        self.tell(secret)
        # The long wait is for the start, when many servers share the cores.
        self._http = urllib3.HTTPConnectionPool(HOST, port, retries=False, timeout=900, headers={"X-Secret": secret})

    def begin(self, task: str) -> None:
        self._task, staged = task, self._root / "data" / "tasks" / task
        shutil.copytree(self._data / "tasks" / task, staged)
        self.about: dict[str, Any] = self.ask("initialize", experiment_name=EXPERIMENT, timeout_seconds=SNIPPET_SECONDS)
        shutil.rmtree(staged / "ground_truth")

    def evaluate(self, keep: Path | None) -> dict[str, Any]:
        part = Path("tasks", str(self._task))
        shutil.copytree(self._data / part / "ground_truth", self._root / "data" / part / "ground_truth")
        verdict = self.ask("evaluate", suppress_errors=True)
        output = self._root / "experiments" / "outputs" / EXPERIMENT / part
        if keep and output.resolve() == output:  # links that the model's code has made are not followed
            shutil.rmtree(keep / part, ignore_errors=True)
            shutil.copytree(
                output, keep / part, ignore=lambda at, names: [n for n in names if Path(at, n).is_symlink()]
            )
        return verdict

    def end(self) -> bool:
        """Whether it can serve another task."""
        try:
            self.ask("close")
        except ServerFailed:
            return False
        shutil.rmtree(self._root / "data" / "tasks" / str(self._task))
        shutil.rmtree(self._root / "experiments" / "outputs", ignore_errors=True)
        return True

    def ask(self, route: str, **fields: Any) -> Any:
        cause = "it had ended"
        try:
            if self.alive:  # otherwise its port may be another program's by now
                answer = self._http.request("POST", f"/{route}", json={"task_id": self._task, **fields})
                if answer.status == 200:
                    return answer.json()["output"]
                cause = f"status {answer.status}"
        except urllib3.exceptions.HTTPError as error:
            cause = type(error).__name__
        log = self._root / "log"  # which is gone if it was stopped before
        said = log.read_text(errors="replace").strip()[-300:] if log.exists() else ""
        self.stop()
        raise ServerFailed(f"AppWorld's server failed at {route} of {self._task} ({cause}). {said}")

    def stop(self, grace: float = 0) -> None:
        super().stop(grace)
        self._folder.cleanup()


def _sandbox(own: Path, shared: list[Path]) -> list[str]:
    if not can_isolate():
        return []
    readable = (
        *SYSTEM,
        python().parents[1],
        python().resolve().parents[1],
        python().readlink().parents[1],
        *shared,
        own,
    )
    mounts = [word for path in map(str, readable) for word in ("--ro-bind-try", path, path)]
    writable = str(own / "experiments")
    return [
        *_isolating(),
        "--tmpfs",
        "/tmp",
        *mounts,
        "--bind",
        writable,
        writable,
        "--dev",
        "/dev",
        "--chdir",
        str(own),
    ]


def _isolating() -> list[str]:
    return [shutil.which("bwrap") or "bwrap", "--unshare-all", "--cap-drop", "ALL"]


@functools.cache
def can_isolate() -> bool:
    trial = [*_isolating(), "--ro-bind", "/", "/", "true"]
    return bool(shutil.which("bwrap")) and not subprocess.run(trial, capture_output=True, check=False).returncode
