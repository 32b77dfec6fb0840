"""What is not part of the core install: extras, the user's modules, and files that are fetched or generated."""

import functools
import importlib
import importlib.util
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock
from uv import find_uv_bin

from .errors import BadInput


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rapoa" / name


def need(module: str, extra: str) -> None:
    """Say how to get a module, if it is missing."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise BadInput(
            f"This needs the {extra} extra. In rapoa's folder, run `uv sync --extra {extra}` or "
            f'`pip install ".[{extra}]"`.'
        )


def require(module: str, extra: str) -> Any:
    need(module, extra)
    return importlib.import_module(module)


def imported(path: str) -> Any:
    """What `my_module:name` names. The working directory is searched last, so that it shadows nothing."""
    module, _, name = path.partition(":")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = functools.reduce(
            getattr, name.split("."), importlib.import_module(module.removesuffix(".py").replace("/", "."))
        )
    except Exception as error:
        raise BadInput(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise BadInput(f"{path} is neither a class nor a function.")
    return found


def own_python(name: str, version: str, *requirements: str) -> Path:
    """The Python of an environment for packages that cannot be installed beside ours. uv makes it on first use."""
    home, wanted = cache_folder(name), "\n".join([version, *requirements])
    python, installed = home / "venv" / "bin" / "python", home / "venv" / ".installed"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if python.exists() and installed.exists() and installed.read_text() == wanted:
            return python
        logging.getLogger(__name__).warning("Installing %s in %s, once.", requirements[0], home)
        for words in (
            ("venv", "--clear", "--no-project", "--python", version, home / "venv"),
            ("pip", "install", "--python", python, *requirements),
        ):
            done = subprocess.run([find_uv_bin(), "--quiet", *words], cwd=home, capture_output=True, text=True)
            if done.returncode:
                cause = " ".join(done.stderr.split())[-500:]
                raise BadInput(f"The environment for {name}, on Python {version}, could not be made: {cause}")
        installed.write_text(wanted)
    return python
