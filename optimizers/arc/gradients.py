"""The paper's algorithms: PPO or GRPO over every configuration, and then SFT. This calls no model."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean

import dspy
import numpy as np
import torch
from torch import Tensor

from ...metrics import shaped_reward
from ...programs.workflows import Configuration
from ...programs.workflows.policy import Policy
from ..core.rollout import Rollout
from .networks import Draw, Rows, choices_of, descend, imitate, one_thread
from .settings import ArcSettings

DISCOUNT = 0.95  # of a prompt step's return, for each step after it
VALUE_WEIGHT = 0.5
REFERENCE_EPISODES = 1000  # between two refreshes of the KL term's reference
SFT_REWARD = 4.0
SFT_RATES, SFT_ENTROPIES = (1e-4, 5e-6), (0.01, 0.0)  # for the structure policy and the prompt policy


class PolicyGradient:
    def __init__(self, policy: Policy, settings: ArcSettings, tools: int) -> None:
        self.policy, self.settings, self.tools = policy, settings, tools
        self.rng, self.networks = np.random.default_rng(settings.seed), (policy.structure, policy.prompt)
        rates = (settings.structure_rate, settings.prompt_rate)
        self._optimizers = [
            torch.optim.Adam(n.parameters(), rate) for n, rate in zip(self.networks, rates, strict=True)
        ]
        self._references, self._since = copy.deepcopy(self.networks), 0
        self._draws: list[Draw] = []
        self._elite: list[Draw] = []

    def plan(self, examples: Iterator[dspy.Example], size: int) -> list[tuple[dspy.Example, Configuration]]:
        batch = list(itertools.islice(examples, size))
        self._draws = [self.policy.sample(self.policy.features(e.question), self.tools, self.rng) for e in batch]
        return [(example, draw[0]) for example, draw in zip(batch, self._draws, strict=True)]

    def learn(self, played: Sequence[Rollout]) -> float:
        """From the episodes of the last plan. Gives their mean reward."""
        settings, rewards, steps = self.settings, [], []
        for draw, rollout in zip(self._draws, played, strict=True):
            shape = draw[0].atoms, settings.tool_bonus, settings.reward_scale
            rewards.append(reward := shaped_reward(rollout.score, rollout.prediction, *shape))
            steps += [reward * DISCOUNT**later for later in reversed(range(len(draw[2])))]
            self._elite += [draw] * (rollout.score >= 1 and reward >= SFT_REWARD * settings.reward_scale)
        with one_thread():
            for index, (choices, returns) in enumerate(zip(choices_of(self._draws), (rewards, steps), strict=True)):
                self._improve(index, Rows.of(choices), torch.tensor(returns, dtype=torch.float32))
        if (since := self._since + len(played)) >= REFERENCE_EPISODES:
            self._references = copy.deepcopy(self.networks)
        self._since = since % REFERENCE_EPISODES
        return fmean(rewards)

    def finish(self) -> Policy:
        """Imitates the best episodes."""
        with one_thread():
            for network, choices, *rest in zip(
                self.networks, choices_of(self._elite), SFT_RATES, SFT_ENTROPIES, strict=True
            ):
                imitate(network, choices, self.rng, self.settings.sft_epochs, *rest)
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
            descend(network, self._optimizers[index], loss.mean())
