"""The default algorithm, for a few hundred episodes: Thompson sampling over a shortlist. This calls no model.

So few episodes cannot rank 27,888 configurations, but they can show which of a few parts (a workflow, a tool, an atom)
helps which kind of question. Two Bayesian linear models, of the score and of the tokens, add up such effects. Each
question plays the configurations that two draws from them favour, so that its own difficulty cancels out. At the end
the networks imitate the models' choices, and are saved and trained further like any policy.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import dspy
import numpy as np
import torch
from torch import Tensor

from ...metrics.shaping import doublings, priced_reward
from ...programs.workflows import WORKFLOWS, Configuration, Workflow
from ...programs.workflows.configuration import ROLES, TOOLS, tool_names
from ...programs.workflows.policy import EXTRA, Policy
from ..core.rollout import Rollout
from .networks import SFT_BATCH, choices_of, imitate, one_thread
from .settings import ArcSettings

SURVEYED, COMPONENTS = 400, 8  # questions that are embedded beforehand, and the directions in which they differ most
INHERITED = 8  # the start's commonest configurations join the shortlist
CALLS = (1, 2, 3, 3, 4, 4, 4, 6, 4)  # of each workflow: the first guess at its tokens
LEADING = {"direct": 2, "reason": 0, "verify": 1}  # the workflows that try tools and atoms, and whose atoms
# How far each part is expected to move the score, before any evidence: over all questions, and between their kinds.
SPREADS = {
    "any": (0.5, 0.3),
    "start": (0.05, 0.05),
    "notes": (0.15, 0.2),
    "critique": (0.05, 0.1),
    "workflow": (0.06, 0.1),
    "tools": (0.1, 0.2),
    "tool": (0.1, 0.15),
    "workflow's tools": (0.04, 0.05),
    "answerer": (0.06, 0.08),
    "reasoner": (0.02, 0),
    "verifier": (0.02, 0),
}
START_LEAD, EXTRA_COST = 0.02, 0.01  # in score: without evidence, the start stays, and no atom or tool is added
DIFFICULTY, NOISE = 0.25, 0.35  # the score's spread between questions, and between one question's episodes
TOKEN_SPREAD, TOKEN_NOISE = 8.0, 0.3  # in doublings: the first relative to `SPREADS`
# In the end, a configuration that is this many doublings dearer must lead by this many standard errors. The best
# estimate among many is too high, and most of the shortlist is dear.
DEARER, DOUBT = 0.5, 0.5
# At first, exploring charges a workflow's calls this many more times, which fades over so many episodes. What the cheap
# workflows can teach is then not learned from dear ones.
THRIFT, THRIFT_FADES = 9, 100
STEPS, RATE = 300, 2e-3  # of the imitation


class Regression:
    """Weights have a standard normal prior. One question's episodes share an offset of spread `shared`."""

    def __init__(self, width: int, shared: float, noise: float) -> None:
        self.ratio, self.noise = (shared / noise) ** 2, noise
        self.precision, self.moment = torch.eye(width).double(), torch.zeros(width).double()

    def add(self, rows: Tensor, values: Tensor, sign: int = 1) -> None:
        """All the episodes of one question. With a sign of -1 they are taken out again."""
        weighted = (rows - rows.sum(0) * self.ratio / (1 + len(rows) * self.ratio)).T * sign / self.noise**2
        self.precision.addmm_(weighted, rows)
        self.moment += weighted @ values

    def solve(self) -> tuple[Tensor, Tensor]:
        """The weights' mean, as a column, and the Cholesky factor of their precision."""
        factor = torch.linalg.cholesky(self.precision)
        return torch.cholesky_solve(self.moment[:, None], factor), factor


class Thompson:
    def __init__(self, policy: Policy, settings: ArcSettings, start: Workflow, questions: Sequence[str]) -> None:
        self.policy, self.price, self.start = policy, settings.token_price, start
        self.rng, self.count, self.surveyed = np.random.default_rng(settings.seed), len(questions), questions[:SURVEYED]
        inherited = Counter(map(start.choose, self.surveyed)).most_common(INHERITED)
        self.shortlist = [
            *dict.fromkeys([*(each for each, _ in inherited), *shortlist(start.tools.bits, policy.atoms)])
        ]
        parts = [_parts(each) for each in self.shortlist]
        names = sorted({("start",), *itertools.chain(*parts)})
        self._has, self._start = (
            torch.tensor([[n in own for n in names] for own in parts]).double(),
            names.index(("start",)),
        )
        self._spreads = torch.tensor([[SPREADS[n[0]][k > 0] for k in range(1 + COMPONENTS)] for n in names]).double()
        self._calls = torch.tensor([math.log2(CALLS[each.workflow]) for each in self.shortlist]).double()
        self._extras = torch.tensor([sum(map(len, e.atoms)) + e.tools.bit_count() for e in self.shortlist])
        with one_thread():
            self._centre, self._axes = _principal_axes(torch.stack([*map(policy.features, self.surveyed)]).double())
        width = int(self._spreads.count_nonzero())
        self._score, self._tokens = (
            Regression(width, DIFFICULTY, NOISE),
            Regression(width, 2 * TOKEN_NOISE, TOKEN_NOISE),
        )
        self._known: defaultdict[str, dict[int, tuple[float, float]]] = defaultdict(dict)  # score and doublings
        self._planned: list[tuple[str, int]] = []
        self._usual: tuple[float, float] | None = None  # the first batch's score, and its doublings for one call

    def plan(self, examples: Iterator[dspy.Example], size: int) -> list[tuple[dspy.Example, Configuration]]:
        """No question plays a configuration twice. The plan is empty once a whole pass asks for nothing new."""
        planned: dict[tuple[str, int], dspy.Example] = {}
        with one_thread():
            models, played = (self._score.solve(), self._tokens.solve()), sum(map(len, self._known.values()))
            surcharge = self.price * THRIFT * math.exp(-played / THRIFT_FADES)
            for example in itertools.islice(examples, self.count):
                values, _ = self._values(example.question, *(self._draw(*each) for each in models))
                for place in (values - surcharge * self._calls[:, None]).argmax(0).tolist():
                    if place not in self._known[example.question] and len(planned) < size:
                        planned[example.question, place] = example
                if len(planned) == size:
                    break
        self._planned = list(planned)
        return [(example, self.shortlist[place]) for (_, place), example in planned.items()]

    def learn(self, played: Sequence[Rollout]) -> float:
        """From the episodes of the last plan. Gives their mean reward, in which one usual call is free."""
        pairs = list(zip(self._planned, played, strict=True))
        costs = [doublings(rollout.prediction) - float(self._calls[place]) for (_, place), rollout in pairs]
        score, usual = self._usual = self._usual or (fmean(each.score for each in played), fmean(costs))
        with one_thread():
            for question in (questions := dict.fromkeys(question for question, _ in self._planned)):
                self._enter(question, -1)
            for ((question, place), rollout), cost in zip(pairs, costs, strict=True):
                self._known[question][place] = rollout.score - score, cost - usual
            for question in questions:
                self._enter(question, 1)
        return fmean(priced_reward(each.score, each.prediction, self.price) for each in played) + self.price * usual

    def finish(self) -> Policy:
        policy, tools = self.policy, self.start.tools.bits
        with one_thread():
            (scores, factor), (tokens, _) = self._score.solve(), self._tokens.solve()
            covariance = torch.cholesky_inverse(factor)
            best = {each: self._settled(each, scores, covariance, tokens) for each in self.surveyed}
            draws = [policy.sample(policy.features(each), tools, given=chosen) for each, chosen in best.items()]
            for network, choices in zip((policy.structure, policy.prompt), choices_of(draws), strict=True):
                imitate(network, choices, self.rng, math.ceil(STEPS / math.ceil(len(choices) / SFT_BATCH)), RATE)
        return policy

    def _draw(self, mean: Tensor, factor: Tensor) -> Tensor:
        noise = torch.from_numpy(self.rng.standard_normal((len(mean), 2)))
        return mean + torch.linalg.solve_triangular(factor.T, noise, upper=True)

    def _rows(self, question: str) -> tuple[Tensor, Tensor]:
        """For each configuration: its parts times the question's kind, and whether it is the start's choice."""
        kind = (self.policy.features(question) - self._centre) @ self._axes
        has, chosen = self._has.clone(), self.start.choose(question)
        has[:, self._start] = torch.tensor([each == chosen for each in self.shortlist])
        scaled = self._spreads * torch.cat([torch.ones(1), kind / max(1, float(kind.norm()) / 2)])
        return (has[:, :, None] * scaled)[:, self._spreads > 0], has[:, self._start]

    def _values(self, question: str, scores: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each configuration's reward and doublings, under each column of weights."""
        rows, is_start = self._rows(question)
        costs = self._calls[:, None] + TOKEN_SPREAD * rows @ tokens
        return rows @ scores + (START_LEAD * is_start - EXTRA_COST * self._extras)[:, None] - self.price * costs, costs

    def _settled(self, question: str, scores: Tensor, covariance: Tensor, tokens: Tensor) -> Configuration:
        rows, (values, costs) = self._rows(question)[0], (each[:, 0] for each in self._values(question, scores, tokens))
        best = int(values.argmax())
        while self.price and (cheaper := costs < costs[best] - DEARER).any():
            rival = int(values.masked_fill(~cheaper, -math.inf).argmax())
            apart = rows[best] - rows[rival]
            if values[best] - values[rival] > DOUBT * (apart @ covariance @ apart).sqrt():
                break
            best = rival
        return self.shortlist[best]

    def _enter(self, question: str, sign: int) -> None:
        if known := self._known[question]:
            rows, values = self._rows(question)[0][list(known)], torch.tensor([*known.values()]).double()
            self._score.add(rows, values[:, 0], sign)
            self._tokens.add(TOKEN_SPREAD * rows, values[:, 1], sign)


def shortlist(tools: int, atoms: Sequence[Sequence[str]]) -> list[Configuration]:
    """Every workflow bare, and the three plain ones with one tool, all tools or one atom.

    An atom such as "show no working" keeps a model from using its tools, so together they would hide what tools do.
    Budgets stay as they are: a reply that ends by itself costs the same under any, and one that is cut off is lost.
    """
    listed = [Configuration(workflow) for workflow in range(len(WORKFLOWS))]
    sets = sorted({0, tools, *(tools & 1 << place for place in range(len(TOOLS)))})
    for name, role in LEADING.items():
        listed += [Configuration(WORKFLOWS.index(name), bits) for bits in sets]
        for atom in atoms[role]:
            added = tuple((atom,) if at == role else () for at in range(len(ROLES)))
            listed.append(Configuration(WORKFLOWS.index(name), atoms=added))
    return listed


def _parts(chosen: Configuration) -> set[tuple[str, ...]]:
    """Each begins with its name in `SPREADS`."""
    tools = tool_names(chosen.tools)
    parts = {("any",), ("workflow", chosen.name), *(("tool", name) for name in tools)}
    parts |= {("tools",), ("workflow's tools", chosen.name)} if tools else set()
    parts |= {("notes",)} if chosen.name not in ("direct", "voting") else set()
    parts |= {("critique",)} if chosen.name in ("verify", "evaluator") else set()
    return parts | {(role, atom) for role, own in zip(ROLES, chosen.atoms, strict=True) for atom in own}


def _principal_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """The features' centre, and a map to `COMPONENTS` values whose squares add up to 1 on average.

    The length, digits and wording of a question together weigh half as much as its embedding.
    """
    centre = features.mean(0)
    variances = (features - centre).square().mean(0)
    weights = torch.full_like(centre, 1 / max(float(variances[:-EXTRA].sum()), 1e-6) ** 0.5)
    weights[-EXTRA:] = (0.5 / EXTRA / (variances[-EXTRA:] + 0.01)).sqrt()
    _, sizes, directions = torch.linalg.svd((features - centre) * weights, full_matrices=False)
    axes = torch.zeros(len(centre), COMPONENTS).double()
    axes[:, : len(sizes)] = weights[:, None] * directions[:COMPONENTS].T
    return centre, axes * len(features) ** 0.5 / max(float(sizes[:COMPONENTS].norm()), 0.1)
