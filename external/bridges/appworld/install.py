"""AppWorld's own environment. It needs pydantic 1, and so cannot live beside DSPy."""

import os
import subprocess
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from ....envs.extras import cache_folder
from ....programs import SetupError

REQUIREMENTS = ("appworld==0.1.3.post1", "click<8.2")  # its command line breaks with a later click
SETUP = "rapoa acon setup"


def home() -> Path:
    return cache_folder("appworld")


def python() -> Path:
    return home() / "venv" / "bin" / "python"


def root() -> Path:
    """The folder with `data`, and with the experiments' outputs."""
    return Path(os.environ.get("APPWORLD_ROOT") or home()).expanduser().resolve()


def install() -> None:
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / ".lock"):
        if (done := home() / "venv" / ".installed").exists():
            return
        uv = find_uv_bin()
        _run("made", uv, "venv", "--quiet", "--clear", "--no-project", "--python", "3.11", home() / "venv")
        # Copies, since AppWorld unpacks its apps into its own folder.
        _run(
            "installed",
            uv,
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--link-mode=copy",
            "--python",
            python(),
            *REQUIREMENTS,
        )
        _run("unpacked", python().with_name("appworld"), "install")
        _run(
            "compiled",
            python(),
            "-c",
            "import appworld, compileall; compileall.compile_dir(appworld.__path__[0], quiet=2)",
        )
        done.touch()


def download() -> bool:
    """False if there is data already, which AppWorld's download would delete."""
    if any((root() / "data").glob("*")):
        return False
    root().mkdir(parents=True, exist_ok=True)
    _run("given its data", python().with_name("appworld"), "download", "data", "--root", root())
    return True


def _run(state: str, *command: str | Path) -> None:
    variables = os.environ | {"APPWORLD_ROOT": str(root()), "APPWORLD_CACHE": str(home() / "cache")}
    done = subprocess.run(command, cwd=home(), env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = " ".join(done.stderr.strip().splitlines()[-3:])[-400:]
        raise SetupError(f"AppWorld's environment could not be {state}: {cause} `{SETUP}` goes on from here.")
