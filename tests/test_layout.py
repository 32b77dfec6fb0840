import ast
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
