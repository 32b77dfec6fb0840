"""Finds a model in OpenVINO's format, downloading and converting it the first time."""

import logging
import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from ...envs.extras import cache_folder
from ...programs import SetupError
from ...programs.runtime.digest import digest
from ..processes import uv_tool

log = logging.getLogger("rapoa")

# The converter gets its own environment, so the core install needs no PyTorch. It traces with `torch.jit.trace`,
# which PyTorch 2.16 no longer has.
CONVERTER = ("--from", "optimum-intel[openvino]>=2.4,<2.5", "--with", "torch>=2.9,<2.15", "optimum-cli")
EXPORT = ("export", "openvino", "--task", "text-generation-with-past", "--weight-format", "int8")
CONVERTED = "openvino_model.xml"
FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "openvino_*"]  # no pickled weights


def prepare(model: str) -> Path:
    """The folder of the converted model, given a hub id or a folder."""
    local = Path(model).expanduser()
    if (local / CONVERTED).exists():
        return local.resolve()
    stamps = [(str(f.resolve()), f.stat().st_mtime_ns) for f in sorted(local.glob("*.safetensors"))]
    target = cache_folder("models") / f"{local.name}-{digest(stamps or model, EXPORT)[:8]}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            source = local if local.is_dir() else _download(model)
            if (source / CONVERTED).exists():
                return source
            _convert(model, source, target)
    return target


def _download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    log.warning("Downloading %s. This happens once.", model)
    try:
        return Path(snapshot_download(model, allow_patterns=FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's errors
        raise SetupError(
            f"{model!r} is neither a folder nor a model that could be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the id and the network, or give the address of the server that has it "
            "(--api-base)."
        ) from None


def _convert(model: str, source: Path, target: Path) -> None:
    if not any(source.glob("*.safetensors")):
        raise SetupError(f"{model} has neither safetensors weights nor an OpenVINO model. Choose one that has.")
    log.warning("Converting %s for this CPU. This happens once and takes a few minutes.", model)
    unfinished = Path(f"{target}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    command = uv_tool(*CONVERTER, *EXPORT)
    quiet = os.environ | {"PYTHONWARNINGS": "ignore"}
    done = subprocess.run([*command, "--model", source.resolve(), unfinished], stdout=2, env=quiet, check=False)
    if done.returncode or not (unfinished / "openvino_tokenizer.xml").exists():
        raise SetupError(f"{model} could not be converted; the converter's output is above. Choose another model.")
    unfinished.rename(target)
