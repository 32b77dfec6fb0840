"""What the embedded model's first use leaves on disk. The hub and the converter are stand-ins."""

import sys
from pathlib import Path

import huggingface_hub
import pytest
from rapoa.external.lm import convert
from rapoa.programs import SetupError

CONVERTER = """
import pathlib, sys
cache, out = (pathlib.Path(word) for word in (sys.argv[2], sys.argv[-1]))
(cache / "torch").mkdir(parents=True, exist_ok=True)
if "export" in sys.argv:
    print("A library's warning", file=sys.stderr)
    if "broken" in str(out):
        sys.exit("Unknown architecture")
    out.mkdir()
    (out / "openvino_tokenizer.xml").touch()
"""


@pytest.fixture
def shared(monkeypatch, tmp_path):
    """The weights in Hugging Face's cache, which are not there until something puts them there."""
    weights = tmp_path / "hub/model.safetensors"

    def download(_, local_dir, **__):
        folder = local_dir or weights.parent
        folder.mkdir(parents=True, exist_ok=True)
        (folder / weights.name).touch()
        return folder

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: [weights.name])
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: weights.exists() and str(weights))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(convert, "uv_tool", lambda *words: [sys.executable, "-S", "-c", CONVERTER, *words])
    return weights


def folders():
    return [path.name for path in Path("cache/rapoa/models").iterdir() if path.is_dir()]


@pytest.mark.parametrize("cached", [False, True])
def test_only_the_converted_model_stays_and_the_shared_cache_is_as_it_was(shared, capfd, cached):
    if cached:
        huggingface_hub.snapshot_download("", None)
    folder = convert.prepare("HuggingFaceTB/SmolLM3-3B")
    assert folders() == [folder.name] == ["SmolLM3-3B-c650f8ce"]  # stored journals know the model by this name
    assert shared.exists() == cached and "warning" not in capfd.readouterr().err


def test_a_failed_conversion_shows_why_and_leaves_nothing(shared):
    with pytest.raises(SetupError, match="Unknown architecture"):
        convert.prepare("maker/broken")
    assert folders() == []
