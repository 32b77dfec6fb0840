"""What can be chosen for a question."""

from typing import NamedTuple

from ...envs.errors import BadInput

WORKFLOWS = (
    "direct",
    "reason",
    "verify",
    "routing",
    "sectioning",
    "voting",
    "orchestrator",
    "evaluator",
    "autonomous",
)
# The paper's names.
SPELLINGS = {
    "reason-ans": "reason",
    "reason-verify-ans": "verify",
    "parallel-sectioning": "sectioning",
    "parallel-voting": "voting",
    "orchestrator-workers": "orchestrator",
    "evaluator-optimizer": "evaluator",
    "autonomous-agent": "autonomous",
}
TOOLS = ("calculator", "search", "python", "ocr")  # the bits of a tool head, from the lowest
ROLES = ("reasoner", "verifier", "answerer")
HEADS = {"workflow": 9, "tools": 16, "budget": 3, "second_tools": 16, "second_budget": 3, "answer_budget": 3}
TOKENS = {"budget": (512, 1024, 2048), "second_budget": (256, 512, 1024), "answer_budget": (128, 256, 512)}
PICKS = 3  # the most atoms for one role


class Configuration(NamedTuple):
    """An index for each head, and the texts of each role's atoms."""

    workflow: int = 0
    tools: int = 0
    budget: int = 1
    second_tools: int = 0
    second_budget: int = 1
    answer_budget: int = 2
    atoms: tuple[tuple[str, ...], ...] = ((), (), ())

    @property
    def name(self) -> str:
        return WORKFLOWS[self.workflow]

    @property
    def description(self) -> str:
        """In words. Budgets are named where they are not a fixed workflow's."""
        used = [head for head in list(HEADS)[1:] if head not in ignored(self.workflow)]
        tools = tool_names(self.tools | self.second_tools * ("second_tools" in used))
        budgets = [each for each in used if each in TOKENS and getattr(self, each) != self._field_defaults[each]]
        parts = [f"{self.name} with {' and '.join(tools)}" if tools else self.name]
        parts += [f"{head} {self.tokens(head)}" for head in budgets]
        parts += [f'{role}: "{" ".join(atoms)}"' for role, atoms in zip(ROLES, self.atoms, strict=True) if atoms]
        return ", ".join(parts)

    def tokens(self, head: str) -> int:
        return TOKENS[head][getattr(self, head)]


def workflow_index(name: str) -> int:
    plain = "-".join(name.lower().replace("+", " ").replace("_", " ").split())
    if (plain := SPELLINGS.get(plain, plain)) not in WORKFLOWS:
        raise BadInput(f"Unknown workflow {name!r}. Choose one of: {', '.join(WORKFLOWS)}.")
    return WORKFLOWS.index(plain)


def ignored(workflow: int) -> tuple[str, ...]:
    """The heads that a workflow never reads."""
    name = WORKFLOWS[workflow]
    if name in ("direct", "voting"):
        return "budget", "second_tools", "second_budget"
    if name == "reason":
        return "second_tools", "second_budget"
    return ("second_budget",) if name in ("sectioning", "orchestrator", "autonomous") else ()


def stages(workflow: int) -> tuple[int, ...]:
    """The roles that get atoms, by their places in `ROLES`."""
    name = WORKFLOWS[workflow]
    return (2,) if name in ("direct", "voting") else (0, 1, 2) if name in ("verify", "evaluator") else (0, 2)


def tool_names(bits: int) -> tuple[str, ...]:
    return tuple(name for place, name in enumerate(TOOLS) if bits >> place & 1)
