"""Runs what the docs show. Scripted models stand in for the real ones, and the jobs are made small."""

import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rapoa.experiments.cli.flags import parser
from rapoa.experiments.config.settings import JobSettings
from rapoa.experiments.methods import METHODS
from rapoa.experiments.tasks import KINDS
from rapoa.external import connect
from rapoa.external.datasets import hub
from rapoa.external.lm.chat_server import completion
from rapoa.external.training.lora import Training
from rapoa.programs import Compression

from tests import reference
from tests.benchmarks import configuring, forgetting
from tests.fakes import desks, scripted

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SERVER = "http://127.0.0.1:8000/v1"
# These need a GPU, a cluster, a download, a browser or the reader's own code. Here only their flags are checked.
ELSEWHERE = re.compile(r"^(serve|ui|acon setup)|appworld/|balrog/|my_module:|--ray|--watch")
PLAYING = "--seeds 500-501 --set max_steps=2 --set test_inference_seeds=2"
SMALL = {
    "optimize": f"{PLAYING} --cycles 1",
    "evaluate": PLAYING,
    "compare": f"{PLAYING} --max-episodes 16 --run-seeds 0",
    "sweep": f"{PLAYING} --cycles 1 --trials 2 --validation-seeds 9000",
    "campaign": f"{PLAYING} --cycles 1 --max-episodes 40 --run-seeds 0 --env babyai/goto",
    "acon run": "--seeds 500-502",
    "acon optimize": "--seeds 500-501 --seed 1 --set tasks=8",
    "acon teach": "--seeds 1000-1011",
    "acon distill": "--base HuggingFaceTB/SmolLM2-135M-Instruct --epochs 1",
    "arc": "--episodes 64",
}
ON_DATA = {"check": "", "evaluate": "", "compare": "--max-episodes 24 --run-seeds 0"}


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGES[page].read_text())


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"`(rapoa [^`]*)`", PAGES[page].read_text()) if page == "paper.md" else []
    found = (re.match(r"(?:uv run )?rapoa (.*)", line) for line in lines)
    return list(dict.fromkeys(tuple(shlex.split(each[1], comments=True)) for each in found if each))


def runnable(page):
    return [words for words in commands(page) if not ELSEWHERE.search(" ".join(words))]


def answer(body):
    """Whichever scripted model knows the task."""
    text = str(body["messages"])
    if re.search(r"`(ticket|trouble|order)`", text):
        return scripted.scripted_answer(body, desks.reply, whole=True)
    if re.search(r"vault|GUIDELINE|REMEDY|REMOVE", text):
        return scripted.scripted_answer(body, forgetting.reply, whole=True)
    if re.search(r"\d{3}-\d{3}|\d{3} (times|crates)", text):
        return scripted.scripted_answer(body, configuring.reply, whole=True)
    if "from 1 to 20" in text or "number to guess" in text:
        return completion("PLAN: Halve it.\nACTION: 10" if "ACTION:" in text else "10")
    return scripted.scripted_answer(body)


@pytest.fixture
def server(serve):
    rows = [each.toDict() for each in configuring.questions(40, 0)]
    Path("mine.csv").write_text("question;answer\n" + "".join(f"{row['question']};{row['answer']}\n" for row in rows))
    return serve(answer, ["gpt-oss-20b"])


@pytest.mark.parametrize("page", PAGES)
def test_links_and_source_files_exist_and_commands_parse(page):
    text = PAGES[page].read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        file = PAGES[page].parent / (target or page)
        assert file.exists()
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    for source in re.findall(r"`((?:envs|programs|optimizers|external|experiments|tests)/[\w/]+\.py)`", text):
        assert (ROOT / source).exists()
    for words in commands(page):
        assert parser().parse_args(words).command == words[0]
    assert page == "README.md" or f"(docs/{page})" in PAGES["README.md"].read_text()


def test_the_tests_that_guard_libraries_private_parts_exist():
    named = re.findall(r"`(test_\w+)`", PAGES["architecture.md"].read_text())
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert named and [name for name in named if f"def {name}(" not in tests] == []


def test_the_api_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run `python -m tests.reference`."


@pytest.mark.parametrize(
    "schema", [JobSettings, *KINDS, *dict.fromkeys(m.schema for m in METHODS.values()), Compression, Training]
)
def test_every_setting_is_documented(schema):
    text = "".join(PAGES[page].read_text() for page in ("settings.md", "acon.md", "arc.md"))
    assert [
        name for name in schema.model_fields if not re.search(f"`{name}[`:]|--{name.replace('_', '-')}", text)
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_pages_commands_run_in_their_order(page, rapoa, server, monkeypatch):
    if page in ("acon.md", "arc.md", "benchmarks.md"):
        pytest.importorskip("trl")
    rows = {split: [e.toDict() for e in configuring.questions(40, len(split))] for split in ("train", "test")}
    for split, own in rows.items():
        Path(f"gsm8k_{split}.jsonl").write_text("\n".join(map(json.dumps, own)))
    for config in blocks(page, "yaml"):
        Path(config.split()[1]).write_text(config)  # its first line is a comment with its name
    shutil.copytree(ROOT / "docs" / "examples", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(hub, "download", lambda _, __, split: (rows[split], Path()))
    stand_in = functools.partial(connect, None, server.url)
    monkeypatch.setattr(
        "rapoa.experiments.jobs.models.connect", lambda model, api_base, **settings: stand_in(**settings)
    )
    for words in runnable(page):
        small = next((flags for start, flags in SMALL.items() if " ".join(words).startswith(start)), "")
        if words[0] != "arc" and "--dataset" in words:
            small = ON_DATA.get(words[0], "--max-episodes 24")
        status, _, errors = rapoa(*words, *small.split())
        assert status == 0, f"{words}\n{errors}"
    assert server.bodies


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "api.md"])
def test_a_pages_program_runs_as_written(page, server):
    if page == "arc.md":
        pytest.importorskip("trl")
    (code,) = blocks(page, "python")
    shutil.copytree(ROOT / "docs" / "examples", ".", dirs_exist_ok=True)
    subprocess.run([sys.executable, "-c", code.replace(SERVER, server.url)], check=True)
    least = 20 if page == "compile.md" else 100
    assert json.loads(Path(re.search(r'save\("(.*?)"', code)[1]).read_text()) and len(server.bodies) > least


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shown"), [("classifier", "fewshot"), ("pipeline", "unseen"), ("react", "kept")])
def test_an_example_runs_as_a_script(name, shown, server):
    shutil.copytree(ROOT / "docs" / "examples", ".", dirs_exist_ok=True)
    assert shown in subprocess.check_output([sys.executable, f"{name}.py", server.url], text=True) and server.bodies
