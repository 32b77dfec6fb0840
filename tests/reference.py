"""Writes docs/api.md from the signatures and docstrings of the public names: `python -m tests.reference`."""

import ast
import copy
import importlib
import inspect
import re
import textwrap
from pathlib import Path

from rapoa.optimizers.core.base import Optimizer

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = ("optimizers", "experiments", "external", "external.datasets", "programs", "envs", "metrics")
PACKAGES += ("optimizers.rapoa.hindsight",)  # what a proposer's `evidence` holds
WIDTH = 110
OPENING = """# API reference

The public names, with their signatures and docstrings. [Settings](settings.md) explains the keywords behind
`**settings`, and the [glossary](glossary.md) the terms. `python -m tests.reference` writes this page from the source.
"""


def signature(function, name, method=False):
    """As the source has it, with a line for each parameter if it is long."""
    arguments = copy.deepcopy(function.args)
    del (arguments.posonlyargs or arguments.args)[:method]
    returns = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    if any("property" in ast.unparse(each) for each in function.decorator_list):
        return name + returns.replace(" ->", ":")
    listed = re.sub(r"(: [^=]+)=", r"\1 = ", ast.unparse(arguments))
    if len(line := f"{name}({listed}){returns}") <= WIDTH:
        return line
    parameters = re.sub(r", (?=\*|\w+: )", ",\n    ", listed)
    return f"{name}(\n    {parameters},\n){returns}"


def prose(node):
    """Google's `Args:` become a list."""
    text, _, arguments = (ast.get_docstring(node) or "").partition("Args:\n")
    return text + re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments))


def entry(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return [f"The names {', '.join(f'`{each}`' for each in value)}."]
    source = inspect.getsource(value)
    (node,) = ast.parse(source).body
    if isinstance(node, ast.FunctionDef):
        return [f"```python\n{signature(node, name)}\n```", prose(node)]
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    bases = ", ".join(map(ast.unparse, node.bases))
    lines = [f"class {name}({bases})".removesuffix("()")]
    fields = (each for each in node.body if isinstance(each, ast.AnnAssign) and ast.unparse(each.target)[0] != "_")
    lines += [line for each in fields for line in source.splitlines()[each.lineno - 1 : each.end_lineno]]
    if "__init__" in methods:
        lines += ["", signature(methods["__init__"], name, method=True)]
    told = (each for each in methods.values() if each.name[0] != "_" and prose(each))
    members = [f"- `{oneline(signature(each, each.name, method=True))}`: {oneline(prose(each))}" for each in told]
    return ["\n".join(["```python", *lines, "```"]), prose(node), *["Members:"] * bool(members), "\n".join(members)]


def oneline(text):
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")")


def page():
    parts = [OPENING]
    for module in (importlib.import_module(f"rapoa.{package}") for package in PACKAGES):
        parts += [f"## `{module.__name__}`", module.__doc__.partition("\n\n")[0]]
        parts += ["### Every optimizer", inspect.getdoc(Optimizer)] * (module.__name__ == "rapoa.optimizers")
        for name in module.__all__:
            parts += [f"### `{name}`", *entry(name, getattr(module, name))]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
