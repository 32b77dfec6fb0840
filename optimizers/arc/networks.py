"""What every algorithm does with the two policies' networks: begin them, and teach them given choices."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...programs.runtime import encoders
from ...programs.workflows import Configuration
from ...programs.workflows.configuration import HEADS
from ...programs.workflows.policy import EXTRA, STARTS, STOP, Choice, Network, Policy
from .settings import ArcSettings

Draw = tuple[Configuration, Choice, list[Choice]]
GRADIENT_NORM, SFT_BATCH = 0.5, 32
SURVEYED = 200  # questions from which the features' mean and spread are taken
TOOL_PRIOR, STOP_PRIOR = -1.0, 2.5  # logits: for each tool in a set, and for adding no further atom


class Rows(NamedTuple):
    observations: Tensor
    masks: Tensor
    actions: Tensor

    @classmethod
    def of(cls, choices: Sequence[Choice]) -> Rows:
        observations, masks, actions = zip(*choices, strict=True)
        return cls(torch.stack(observations), torch.stack(masks), torch.tensor(actions))


@torch.no_grad()
def new_policy(settings: ArcSettings, atoms: Sequence[Sequence[str]], questions: Sequence[str]) -> Policy:
    width = len(encoders.embed("", settings.embedder))
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        policy = Policy(settings.embedder, width, atoms, settings.mask)
    if settings.priors:
        # One data set's embeddings lie close together, so what tells them apart is a small part of each.
        features = torch.stack([policy.features(each) for each in questions[:SURVEYED]])
        policy.shift.copy_(features.mean(0))
        spread = float((features - policy.shift)[:, :-EXTRA].square().mean().sqrt())
        policy.scale[:-EXTRA] = 0.5 / max(spread, 0.01)
        for network in (policy.structure, policy.prompt):
            network.logits.weight *= 0.1
            network.logits.bias.zero_()
        policy.prompt.logits.bias[STOP] = STOP_PRIOR
        for name, start in zip(HEADS, STARTS, strict=False):
            if name.endswith("tools"):
                policy.structure.logits.bias[start : start + 16] = torch.tensor(
                    [TOOL_PRIOR * n.bit_count() for n in range(16)]
                )
    return policy


def imitate(
    network: Network, choices: Sequence[Choice], rng: np.random.Generator, epochs: int, rate: float, entropy: float = 0
) -> None:
    """SFT on these very actions, STOP included, under the masks that they had."""
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for _ in range(epochs):
        order = rng.permutation(len(choices))
        for at in range(0, len(order), SFT_BATCH):
            logs, spread, _ = network.judge(*Rows.of([choices[i] for i in order[at : at + SFT_BATCH]]))
            descend(network, optimizer, -logs.mean() - entropy * spread.mean())
    network.zero_grad()


def choices_of(draws: Sequence[Draw]) -> tuple[list[Choice], list[Choice]]:
    return [draw[1] for draw in draws], [pick for draw in draws for pick in draw[2]]


def descend(network: Network, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), GRADIENT_NORM)
    optimizer.step()


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then come out the same on any number of cores, so a replay takes the same path."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
