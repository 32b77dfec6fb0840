"""PPO, GRPO and SFT for the two policies. This calls no model."""

import copy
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
from ...programs.workflows.program import question_key
from .settings import ArcSettings

Draw = tuple[Configuration, Choice, list[Choice]]
DISCOUNT = 0.95  # of a prompt step's return, for each step after it
VALUE_WEIGHT, GRADIENT_NORM = 0.5, 0.5
REFERENCE_EPISODES = 1000  # between two refreshes of the KL term's reference
SFT_REWARD, SFT_BATCH = 4.0, 32
SFT_RATES, SFT_ENTROPIES = (1e-4, 5e-6), (0.01, 0.0)  # for the structure policy and the prompt policy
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


class Learner:
    def __init__(
        self,
        policy: Policy | None,
        settings: ArcSettings,
        atoms: Sequence[Sequence[str]],
        questions: Sequence[str],
        tools: int,
    ) -> None:
        self.settings, self.tools, self.rng = settings, tools, np.random.default_rng(settings.seed)
        self.policy = policy or self._new_policy(atoms, questions)
        self.policy.seen = sorted({*self.policy.seen, *map(question_key, questions)})
        self.networks = (self.policy.structure, self.policy.prompt)
        rates = (settings.structure_rate, settings.prompt_rate)
        self._optimizers = [
            torch.optim.Adam(n.parameters(), rate) for n, rate in zip(self.networks, rates, strict=True)
        ]
        self._references, self._since = copy.deepcopy(self.networks), 0
        self._elite: list[Draw] = []

    def draw(self, question: str) -> Draw:
        return self.policy.sample(self.policy.features(question), self.tools, self.rng)

    def update(self, draws: Sequence[Draw], rewards: Sequence[float], correct: Sequence[bool]) -> None:
        least = SFT_REWARD * self.settings.reward_scale
        self._elite += [
            d for d, reward, right in zip(draws, rewards, correct, strict=True) if right and reward >= least
        ]
        steps = [
            reward * DISCOUNT ** (len(d[2]) - i)
            for d, reward in zip(draws, rewards, strict=True)
            for i in range(1, len(d[2]) + 1)
        ]
        with _one_thread():
            for index, (choices, returns) in enumerate(zip(_choices(draws), (rewards, steps), strict=True)):
                self._improve(index, Rows.of(choices), torch.tensor(returns, dtype=torch.float32))
        if (since := self._since + len(draws)) >= REFERENCE_EPISODES:
            self._references = copy.deepcopy(self.networks)
        self._since = since % REFERENCE_EPISODES

    def finish(self) -> Policy:
        """SFT: imitate the very actions of the best episodes, STOP included, under the masks that they had."""
        with _one_thread():
            for network, choices, rate, weight in zip(
                self.networks, _choices(self._elite), SFT_RATES, SFT_ENTROPIES, strict=True
            ):
                optimizer = torch.optim.Adam(network.parameters(), rate)
                for _ in range(self.settings.sft_epochs):
                    order = self.rng.permutation(len(choices))
                    for at in range(0, len(order), SFT_BATCH):
                        logs, entropy, _ = network.judge(*Rows.of([choices[i] for i in order[at : at + SFT_BATCH]]))
                        _descend(network, optimizer, -logs.mean() - weight * entropy.mean())
        self.policy.zero_grad()
        return self.policy

    def _improve(self, index: int, rows: Rows, returns: Tensor) -> None:
        settings, network, critic = self.settings, self.networks[index], self.settings.algorithm == "ppo"
        with torch.no_grad():
            old, _, values = network.judge(*rows)
            reference = self._references[index].judge(*rows)[0]
        advantages = returns - values * critic
        spread = advantages.std(correction=0)
        advantages = (advantages - advantages.mean()) / spread if spread > 1e-6 else torch.zeros_like(advantages)
        for _ in range(settings.epochs):
            logs, entropy, values = network.judge(*rows)
            ratios, drift = (logs - old).exp(), reference - logs
            gain = torch.minimum(ratios * advantages, ratios.clamp(1 - settings.clip, 1 + settings.clip) * advantages)
            loss = -gain - settings.entropy_coef * entropy + VALUE_WEIGHT * critic * (values - returns) ** 2
            loss = loss + settings.kl_coef * (drift.exp() - drift - 1) if settings.kl_coef else loss
            _descend(network, self._optimizers[index], loss.mean())

    @torch.no_grad()
    def _new_policy(self, atoms: Sequence[Sequence[str]], questions: Sequence[str]) -> Policy:
        settings = self.settings
        width = len(encoders.embed("", settings.embedder))
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            policy = Policy(settings.embedder, width, atoms, settings.mask)
        if settings.priors:
            # One data set's embeddings lie close together, so what tells them apart is a small part of each.
            features = torch.stack([policy.features(each) for each in questions[:: len(questions) // SURVEYED + 1]])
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


def _choices(draws: Sequence[Draw]) -> tuple[list[Choice], list[Choice]]:
    return [draw[1] for draw in draws], [pick for draw in draws for pick in draw[2]]


def _descend(network: Network, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), GRADIENT_NORM)
    optimizer.step()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums then come out the same on any number of cores, so a replay takes the same path."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
