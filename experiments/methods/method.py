"""How a job uses an optimizer: which settings and models it takes, and what its search is expected to cost."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from ...optimizers.core.settings import Common
from ..config.settings import names_of, part_for
from ..tasks import Task

PROMPT_CHARS, EVIDENCE_CHARS = 6000, 8192  # of a question to the analyzer: its frame, and the episodes in it


class Plan(NamedTuple):
    """The most that a search is expected to do."""

    episodes: int = 0
    questions: int = 0  # that show episodes to a model
    rewrites: int = 0  # that show only prompts
    at_once: int = 32  # episodes
    steps: int = 0  # of an agent, outside episodes
    growth: int = 0  # characters that a prompt gains, on average


class Method:
    """As it stands, this is the method `none`, which only evaluates."""

    schema: ClassVar[type[Common]] = Common
    helpers: ClassVar[tuple[str, ...]] = ()  # the roles of its own models
    prompts_only: ClassVar[bool] = False  # whether it changes nothing but instructions and demonstrations
    searches: ClassVar[bool] = False

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name = name
        self.settings: Any = self.schema.checked(part_for(self.schema, values))

    @classmethod
    def takes(cls, values: Mapping[str, Any]) -> set[str]:
        """The settings that have an effect, given these."""
        return names_of(cls.schema)

    @property
    def given(self) -> dict[str, Any]:
        """The optimizer decides what the others are."""
        return {name: getattr(self.settings, name) for name in self.settings.model_fields_set}

    @property
    def examples(self) -> int:
        """The training examples that it wants, if that is more than usual."""
        return 0

    @property
    def least_episodes(self) -> int:
        """With fewer, a comparison with it would show nothing."""
        return 0

    def build(self, task: Task, lms: Mapping[str, Any], **more: Any) -> Any:
        """The optimizer. Without `lms`, this only refuses what can be refused for free."""
        return None

    def plan(self, task: Task) -> Plan:
        return Plan()

    def question_chars(self, task: Task) -> int:
        return PROMPT_CHARS + (getattr(self.settings, "evidence_chars", None) or EVIDENCE_CHARS)

    def figures(self, optimizer: Any) -> dict[str, Any]:
        """What else `--json` tells of its search."""
        return {}
