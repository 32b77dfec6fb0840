"""Installs the last commit into empty environments. The model is scripted."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def uv(*words):
    subprocess.run([find_uv_bin(), "--quiet", *words], check=True)


def wheel():
    subprocess.run(["git", "clone", "--quiet", ROOT, "source"], check=True)
    uv("build", "--wheel", "--out-dir", "dist", "source")
    (built,) = Path("dist").glob("*.whl")
    return built


def test_the_wheel_holds_every_source_and_data_file():
    packed = {name for name in zipfile.ZipFile(wheel()).namelist() if name.startswith("rapoa/")}
    tracked = subprocess.check_output(["git", "-C", "source", "ls-files", "*/*"], text=True).split()
    assert packed == {f"rapoa/{name}" for name in tracked if not name.startswith(("tests/", "docs/", ".ci/"))}


@pytest.mark.parametrize("source", [wheel, lambda: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_the_quickstart_runs_beside_a_users_own_modules(source, serve):
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", source())
    Path("prompts").mkdir()
    for own in ("metrics.py", "envs.py", "prompts/__init__.py"):
        Path(own).write_text("raise SystemExit('a module of the user was imported')")
    words = ["optimize", "quickstart", "--api-base", serve().url, "--json"]
    # As a script beside them would, this has the user's folder first on its path.
    script = ["venv/bin/python", "-c", "from rapoa.experiments.cli.main import main; main()"]
    first, again = (
        json.loads(subprocess.check_output([*start, *words, "--out", "run"])) for start in (["venv/bin/rapoa"], script)
    )
    assert first["candidates"] > 0 and first["after"]["episodes"] == again["after"]["episodes"]
    refused = subprocess.run(["venv/bin/rapoa", "check", "--env", "crafter/default"], capture_output=True, text=True)
    assert refused.returncode == 2 and "crafter extra" in refused.stderr
