import ast
import graphlib
import re
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "envs": set(),
    "prompts": {"envs.errors"},
    "programs": {"envs", "prompts"},
    "metrics": {"programs.records"},
    "optimizers": {"envs", "prompts", "programs", "metrics"},
    "external": {"envs", "prompts", "programs", "metrics", "optimizers"},
    "experiments": {"envs", "prompts", "programs", "metrics", "optimizers", "external"},
}


def imports(source, package):
    """The absolute names of what a source imports, and whether it wrote them relatively."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def breaches(source, package):
    folder = package.split(".")[1]
    allowed = tuple(f"rapoa.{other}." for other in (folder, *MAY_IMPORT[folder]))
    ours = ((name, relative) for name, relative in imports(source, package) if name.partition(".")[0] == "rapoa")
    return [name for name, relative in ours if not (relative and f"{name}.".startswith(allowed))]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_folder_imports_only_those_below_it_and_only_relatively(folder):
    files = list((ROOT / folder).rglob("*.py"))
    packages = {file: ".".join(["rapoa", *file.relative_to(ROOT).parts[:-1]]) for file in files}
    assert files and [name for file in files for name in breaches(file.read_text(), packages[file])] == []


@pytest.mark.parametrize(
    "line",
    ["from ..external import x", "from .. import optimizers", "import rapoa.metrics", "from ..programs import SPA"],
)
def test_a_breach_is_found(line):
    assert breaches(f"def late():\n    {line}", "rapoa.metrics")


def circle(sources):
    """A circle among modules, or among the parts of one folder, given each module's source; None if there is none."""
    modules, parts = defaultdict(set), defaultdict(set)
    packages = {name.removesuffix(".__init__") for name in sources}
    for name, source in sources.items():
        own = name.removesuffix(".__init__").split(".")
        for imported, _ in imports(source, name.rpartition(".")[0]):
            if (other := imported if imported in packages else imported.rpartition(".")[0]) not in packages:
                continue
            modules[".".join(own)].add(other)
            if apart := [at for at, pair in enumerate(zip(own, other.split("."), strict=False), 1) if len({*pair}) > 1]:
                parts[".".join(own[: apart[0]])].add(".".join(other.split(".")[: apart[0]]))
    try:
        for graph in (modules, parts):
            graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]


def test_no_modules_or_subfolders_import_each_other_in_a_circle():
    files = [file for folder in MAY_IMPORT for file in (ROOT / folder).rglob("*.py")]
    sources = {".".join(["rapoa", *file.relative_to(ROOT).with_suffix("").parts]): file.read_text() for file in files}
    assert len(sources) > 100 and circle(sources) is None


def test_a_circle_between_subfolders_is_found():
    sources = {"p.a.x": "from ..b.y import f", "p.b.y": "", "p.b.z": "from ..a.w import g", "p.a.w": ""}
    assert set(circle(sources)) == {"p.a", "p.b"}


def test_no_game_is_named_in_generic_code():
    games = re.compile(r"(?i)baby.?ai|minigrid|crafter|textworld|nethack|minihack|vault|appworld|textarena")
    files = [file for folder in ("programs", "optimizers") for file in (ROOT / folder).rglob("*.py")]
    assert files and [file.name for file in files if games.search(file.read_text())] == []
