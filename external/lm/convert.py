"""Finds a model in OpenVINO's format, downloading and converting it the first time."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from ...envs.extras import cache_folder
from ...programs import SetupError
from ...programs.runtime.digest import digest
from ..processes import uv_tool

log = logging.getLogger("rapoa")

# The converter gets its own environment, so the core install needs no PyTorch. It calls `torch.jit.trace`, which
# PyTorch 2.16 no longer has.
CONVERTER = ("--from", "optimum-intel[openvino]>=2.4,<2.5", "--with", "torch>=2.9,<2.16")
EXPORT = ("export", "openvino", "--task", "text-generation-with-past", "--weight-format", "int8")  # names the folder
CONVERTED = "openvino_model.xml"
FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "openvino_*"]  # no pickled weights
LOG_LINES = 15  # that are shown of a failed conversion


def prepare(model: str) -> Path:
    """The folder of the converted model, given a hub id or a folder.

    What is fetched only to make it goes into a folder of our own, never into a cache that other programs share. That
    folder is then removed, unless the work was interrupted and can go on from there.
    """
    local = Path(model).expanduser()
    if (local / CONVERTED).exists():
        return local.resolve()
    stamps = [(str(f.resolve()), f.stat().st_mtime_ns) for f in sorted(local.glob("*.safetensors"))]
    target = cache_folder("models") / f"{local.name}-{digest(stamps or model, EXPORT)[:8]}"
    target.parent.mkdir(parents=True, exist_ok=True)
    work = Path(f"{target}.work")
    with FileLock(f"{target}.lock"):
        if not target.exists():
            source = local if local.is_dir() else _download(model, work / "weights")
            if (source / CONVERTED).exists():
                return source
            if problem := _convert(model, source, work):
                shutil.rmtree(work, ignore_errors=True)
                raise SetupError(problem)
            (work / "converted").rename(target)
        shutil.rmtree(work, ignore_errors=True)
    return target


def _download(model: str, folder: Path) -> Path:
    """Hugging Face's cache serves if it has the weights already, or if they are the model that will be run."""
    import huggingface_hub as hub

    try:
        with _silenced(hub.logging.get_logger()):
            names: list[str] = []
            with suppress(Exception):  # without a network, only the cache can serve
                names = [name for name in hub.list_repo_files(model) if "/" not in name]
            needed = [CONVERTED] if CONVERTED in names else [name for name in names if name.endswith(".safetensors")]
            if missing := [name for name in needed if not isinstance(hub.try_to_load_from_cache(model, name), str)]:
                log.warning("Downloading %s. This happens once.", model)
            own = folder if missing and CONVERTED not in names else None
            return Path(hub.snapshot_download(model, allow_patterns=FILES, ignore_patterns=["*/*"], local_dir=own))
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's errors
        raise SetupError(
            f"{model!r} is neither a folder nor a model that could be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the id and the network, or give the address of the server that has it "
            "(--api-base)."
        ) from None


def _convert(model: str, source: Path, work: Path) -> str | None:
    """Into `work`/converted. Gives the problem, if the model is one that cannot be converted."""
    if not any(source.glob("*.safetensors")):
        return f"{model} has neither safetensors weights nor an OpenVINO model. Choose one that has."
    tool, converted = uv_tool("--cache-dir", str(work / "converter"), *CONVERTER), work / "converted"
    shutil.rmtree(converted, ignore_errors=True)

    log.warning("Fetching the converter, which is removed afterwards.")
    if subprocess.run([*tool, "python", "-c", ""], stdout=2, check=False).returncode:  # uv shows progress
        raise SetupError("The converter could not be installed; uv's message is above. Run the command again.")

    log.warning("Converting %s for this CPU. This happens once and takes a few minutes.", model)
    console = Console(stderr=True)
    with Progress(SpinnerColumn(), TimeElapsedColumn(), console=console, transient=True) as progress:
        progress.add_task("", total=None)
        done = subprocess.run(
            [*tool, "optimum-cli", *EXPORT, "--model", source.resolve(), converted],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONWARNINGS": "ignore"},
            check=False,
        )
    if done.returncode == 0 and (converted / "openvino_tokenizer.xml").exists():
        return None
    if done.returncode in (-9, 137):
        raise SetupError(f"The converter was killed, probably for lack of memory. Free some, and run {model} again.")
    ending = "\n".join(done.stdout.decode(errors="replace").splitlines()[-LOG_LINES:])
    return f"{model} could not be converted. Choose another model. The converter ended with:\n{ending}"


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
