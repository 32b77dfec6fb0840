"""Counts of calls and tokens."""

import threading

from pydantic import BaseModel, Field

_ADDING = threading.Lock()


class Usage(BaseModel):
    """Prompt and completion tokens, empty and cut replies are those of the calls that a model answered."""

    calls: int = 0
    reused: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reused_tokens: int = 0
    empty: int = 0
    cut: int = 0
    roles: dict[str, Usage] = Field(default_factory=dict, exclude=True)  # the same counts, for each role

    @property
    def tokens(self) -> int:
        """What the work would have taken with nothing reused. A replay gives the same figure."""
        return self.prompt_tokens + self.completion_tokens + self.reused_tokens

    def add(self, role: str | None = None, **counts: int) -> None:
        with _ADDING:
            if role and role not in self.roles:
                self.roles[role] = Usage()
            for usage in (self, self.roles[role]) if role else (self,):
                for name, count in counts.items():
                    setattr(usage, name, getattr(usage, name) + count)

    def merge(self, other: Usage) -> None:
        self.add(**other.model_dump())
        for role, usage in other.roles.items():
            self.roles.setdefault(role, Usage()).merge(usage)
