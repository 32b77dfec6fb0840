"""The structure policy and the prompt policy: two small networks over a question's embedding."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ...envs.errors import BadInput
from ..runtime import encoders
from .configuration import HEADS, PICKS, ROLES, Configuration, ignored, stages

HIDDEN = 256
EXTRA = 8  # features of the question beside its embedding
STOP = 0
SIZES = list(HEADS.values())
STARTS = np.cumsum([0, *SIZES]).tolist()
EMBEDDED_CHARS = 600  # embedders cut long texts, and a question comes after its passage
SEQUENCE = re.compile(r"(?i)\b(then|after|before|first|total)\b")
COMPARISON = re.compile(r"(?i)\b(more|less|difference|compare)\b")


class Choice(NamedTuple):
    """One decision of a network, as training replays it."""

    observation: Tensor
    mask: Tensor  # which logits were allowed
    actions: list[int]  # for each head, as places among all the logits


class Network(nn.Module):
    def __init__(self, inputs: int, heads: Sequence[int]) -> None:
        super().__init__()
        self.heads = list(heads)
        self.body = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
        self.logits, self.value = nn.Linear(HIDDEN, sum(heads)), nn.Linear(HIDDEN, 1)

    def forward(self, observations: Tensor) -> Tensor:
        return self.logits(self.body(observations))

    def judge(self, observations: Tensor, masks: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each row: the log-probability of its actions, the entropy, both summed over the heads, and the value."""
        hidden = self.body(observations)
        heads = self.logits(hidden).masked_fill(~masks, -1e9).split(self.heads, -1)
        logs = torch.cat([head.log_softmax(-1) for head in heads], -1)
        return logs.gather(-1, actions).sum(-1), -(logs.exp() * logs * masks).sum(-1), self.value(hidden)[:, 0]


class Policy(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(
        self, embedder: str, width: int, atoms: Sequence[Sequence[str]], mask: bool, seen: Sequence[str] = ()
    ) -> None:
        """`atoms` are for each of `ROLES`, and size the prompt policy. `seen` stands for the training questions."""
        super().__init__()
        self.embedder, self.width, self.mask, self.seen = embedder, width, mask, list(seen)
        self.atoms = [list(each) for each in atoms]
        self._offsets = np.cumsum([0, *map(len, atoms)]).tolist()
        self.structure = Network(width + EXTRA, SIZES)
        self.prompt = Network(width + len(HEADS) + len(ROLES) + PICKS + self._offsets[-1], [1 + self._offsets[-1]])
        self.register_buffer("shift", torch.zeros(width + EXTRA))
        self.register_buffer("scale", torch.ones(width + EXTRA))

    @property
    def about(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("embedder", "width", "atoms", "mask", "seen")}

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.to_bytes() + json.dumps(self.about | {"seen": 0}).encode()).hexdigest()[:32]

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.state_dict())

    @classmethod
    def from_bytes(cls, weights: bytes, about: dict[str, Any]) -> Self:
        tensors = safetensors.torch.load(weights)
        if about["width"] + EXTRA != len(tensors["shift"]):
            raise BadInput("its weights are for another embedder")
        policy = cls(**about)
        policy.load_state_dict(tensors)
        return policy

    def features(self, question: str) -> Tensor:
        embedding = encoders.embed(question[-EMBEDDED_CHARS:], self.embedder)
        if len(embedding) != self.width:
            raise BadInput(f"The policy is from another embedder: it reads {self.width} values, not {len(embedding)}.")
        digits, flags = sum(map(str.isdigit, question)), (bool(p.search(question)) for p in (SEQUENCE, COMPARISON))
        extra = [len(question) / 500, len(question.split()) / 100, digits > 0, digits / 20, *flags, 0, 0]
        return torch.from_numpy(np.concatenate([embedding, extra], dtype=np.float32))

    def choose(self, question: str, tools: int) -> Configuration:
        """The likeliest configuration. `tools` are the bits of those that are available."""
        return self.sample(self.features(question), tools)[0]

    @torch.no_grad()
    def sample(
        self, features: Tensor, tools: int, rng: np.random.Generator | None = None, given: Configuration | None = None
    ) -> tuple[Configuration, Choice, list[Choice]]:
        """Without `rng`, each head takes its likeliest value. With `given`, these are the choices that lead to it."""

        def draw(logits: np.ndarray, allowed: np.ndarray, wanted: int | None) -> int:
            if wanted is not None and allowed[wanted]:
                return wanted
            noise = 0 if rng is None else rng.gumbel(size=len(logits))
            return int(np.where(allowed, logits + noise, -np.inf).argmax())

        observation = (features - self.shift) * self.scale
        logits, mask, heads = self.structure(observation).numpy(), np.ones(STARTS[-1], bool), []
        for name, start, end in zip(HEADS, STARTS, STARTS[1:], strict=False):
            if name.endswith("tools"):
                mask[start:end] = np.arange(end - start) & ~tools == 0
            if self.mask and heads and name in ignored(heads[0]):
                mask[start + 1 : end] = False
            heads.append(draw(logits[start:end], mask[start:end], given and getattr(given, name)))
        structure = Choice(
            observation, torch.from_numpy(mask), [start + head for start, head in zip(STARTS, heads, strict=False)]
        )

        taken, picks = np.zeros(self._offsets[-1], np.float32), []
        atoms: list[list[str]] = [[] for _ in ROLES]
        shape = np.array(heads) / (np.array(SIZES) - 1)
        for role in stages(heads[0]):
            first, end = self._offsets[role : role + 2]
            own = self.atoms[role]
            wanted = given and [1 + first + own.index(each) for each in given.atoms[role] if each in own] + [STOP]
            for step in range(PICKS):
                allowed = np.zeros(1 + len(taken), bool)
                allowed[STOP], allowed[1 + first : 1 + end] = True, taken[first:end] == 0 if self.mask else True
                place = np.concatenate([shape, np.eye(len(ROLES))[role], np.eye(PICKS)[step], taken], dtype=np.float32)
                seen = torch.cat([observation[: self.width], torch.from_numpy(place)])
                pick = draw(self.prompt(seen).numpy(), allowed, wanted[step] if wanted else None)
                picks.append(Choice(seen, torch.from_numpy(allowed), [pick]))
                if pick == STOP:
                    break
                taken[pick - 1] = 1
                atoms[role].append(own[pick - 1 - first])
        return Configuration(*heads, tuple(map(tuple, atoms))), structure, picks  # pyright: ignore
