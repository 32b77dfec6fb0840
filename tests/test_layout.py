import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "envs": set(),
    "prompts": set(),
    "programs": {"envs", "prompts"},
    "metrics": {"programs"},
    "optimizers": {"envs", "prompts", "programs", "metrics"},
    "external": {"envs", "prompts", "programs", "metrics", "optimizers"},
    "experiments": {"envs", "prompts", "programs", "metrics", "optimizers", "external"},
}


def test_each_folder_imports_only_those_below_it_and_only_relatively():
    found = set()
    for folder in MAY_IMPORT:
        for file in (ROOT / folder).rglob("*.py"):
            depth = len(file.relative_to(ROOT).parts)
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and (
                    node.level == depth or (not node.level and node.module.startswith("rapoa"))
                ):
                    found.add((folder, node.module.partition(".")[0]))
    assert ("programs", "envs") in found
    assert {(folder, other) for folder, other in found if other not in MAY_IMPORT[folder]} == set()
