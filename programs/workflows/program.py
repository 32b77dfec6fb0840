"""The DSPy module that answers a question, under a fixed configuration or under the one that its policy chooses."""

import base64
import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dspy
from dspy.utils.exceptions import ContextWindowExceededError

from ...envs.errors import BadInput
from ...envs.extras import require
from ...prompts import load
from ..runtime.calls import own_scope
from ..runtime.context import current, using
from ..runtime.digest import digest
from ..runtime.stored import check_format, loading
from .configuration import HEADS, ROLES, Configuration, workflow_index
from .steps import Attempt, Work
from .tools import Tools
from .workflows import answer

if TYPE_CHECKING:
    from .policy import Policy

FORMAT = 1  # of the "arc" entry in a saved program
PREDICTORS = (*ROLES, "router", "splitter", "planner")


class Workflow(dspy.Module):
    """`Workflow("verify")(question=...)` gives `answer`, with `workflow`, `calls`, `tokens` and its use of tools.

    `ARC` compiles it into one with a `policy`. `available` are the tools that may be offered, and `heads` are
    further fields of `Configuration`.
    """

    def __init__(self, name: str = "direct", available: Tools | None = None, **heads: Any) -> None:
        super().__init__()
        self.configuration, self.tools = Configuration(workflow_index(name), **heads), available or Tools()
        self.policy: Policy | None = None
        for predictor in PREDICTORS:
            setattr(self, predictor, dspy.Predict(Work.with_instructions(load(f"arc/{predictor}"))))

    @property
    def identity(self) -> str:
        """What it does besides its prompts."""
        return digest(self.policy.identity if self.policy else self.configuration, sorted(self.tools.names))

    def only(self, name: str) -> Workflow:
        """A copy for `direct` or `reason` with no other predictors, so that a prompt optimizer wastes no edit."""
        copy = self.deepcopy()
        copy.configuration, copy.policy = Configuration(workflow_index(name)), None
        for predictor in {*PREDICTORS} - {"direct": {"answerer"}, "reason": {"reasoner", "answerer"}}[name]:
            delattr(copy, predictor)
        return copy

    def choose(self, question: str) -> Configuration:
        return self.policy.choose(question, self.tools.bits) if self.policy else self.configuration

    def forward(self, question: str, attachment: str | None = None, configuration: Any = None) -> dspy.Prediction:
        chosen, spent = configuration or self.choose(question), []
        attempt = Attempt(self, self.tools, chosen, question, attachment, responses=spent)
        scope = current().scope or own_scope(question, self.identity)
        with using(scope=scope, tap=lambda _, reply: spent.append(reply)):
            try:
                reply = answer(attempt)
            except ContextWindowExceededError:
                if not spent:
                    raise
                reply = ""  # the workflow's own notes outgrew the context, which is its doing
        return dspy.Prediction(
            answer=reply,
            workflow=chosen.name,
            calls=len(spent),
            tokens=sum((each.usage.input_tokens or 0) + (each.usage.output_tokens or 0) for each in spent),
            tools_used=attempt.used,
            tools_offered=len(attempt.offered),
        )

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        about: dict[str, Any] = {"format": FORMAT, "configuration": self.configuration, "tools": self.tools.names}
        about["public_search"] = self.tools.public_search and not self.tools.search_url
        if self.policy:
            about |= {"policy": self.policy.about, "weights": base64.b64encode(self.policy.to_bytes()).decode()}
        return {"arc": about} | {name: s | {"lm": None} for name, s in super().dump_state(json_mode).items()}

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        about = state["arc"]
        check_format("The program", about["format"], FORMAT)
        unsaved = super().dump_state()
        super().load_state({name: state.get(name, own) | {"lm": None} for name, own in unsaved.items()})
        *heads, atoms = about["configuration"]
        if not all(index in range(size) for index, size in zip(heads, HEADS.values(), strict=True)):
            raise BadInput("its configuration is out of range")
        self.configuration = Configuration(*heads, tuple(map(tuple, atoms)))  # pyright: ignore
        self.tools, self.policy = (
            Tools(names=about["tools"], search_url=self.tools.search_url, public_search=about["public_search"]),
            None,
        )
        if "policy" in about:
            self.policy = policy_type().from_bytes(base64.b64decode(about["weights"]), about["policy"])

    def save(self, path: Any, save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """JSON, with a policy's weights in a safetensors file beside it that is named after its content."""
        path, state = Path(path), self.dump_state()
        if save_program or path.suffix != ".json":
            raise BadInput("A workflow is saved as a .json file.")
        if self.policy:
            weights = base64.b64decode(state["arc"]["weights"])
            state["arc"]["weights"] = _weights_name(weights)
            path.with_name(state["arc"]["weights"]).write_bytes(weights)
        path.write_text(json.dumps(state, indent=1))

    def load(self, path: Any, *_: Any, **__: Any) -> None:
        path = Path(path)
        with loading(path, "Give a file written by `rapoa arc train`.") as state:
            if name := state["arc"].get("weights"):
                if not (file := path.with_name(name)).is_file() or _weights_name(weights := file.read_bytes()) != name:
                    raise BadInput(f"its policy, {name}, is not beside it or is damaged")
                state["arc"]["weights"] = base64.b64encode(weights)
            self.load_state(state)


def load_workflow(path: str | Path) -> Workflow:
    """A saved workflow, with its policy if it has one."""
    program = Workflow()
    program.load(path)
    return program


def configured(example: dspy.Example, configuration: Configuration, **fields: Any) -> dspy.Example:
    """An example that a workflow answers under this configuration, whatever its own is."""
    return example.copy(configuration=configuration, **fields).with_inputs(*example.inputs(), "configuration")


def question_key(question: str) -> str:
    """Stands for a question in a saved policy, which thus holds none of the user's data."""
    return digest(question.split())[:12]


def policy_type() -> type[Policy]:
    require("torch", "training")
    from .policy import Policy

    return Policy


def _weights_name(weights: bytes) -> str:
    return f"policy-{hashlib.sha256(weights).hexdigest()[:16]}.safetensors"
