"""What each action is worth in a scene, as far as the scene's words and the steps played so far tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .regression import Regression
from .words import Clues

DISCOUNT = 0.8
SWEEPS = 12  # of value iteration, for each of the two choices of features
MOST_ACTIONS, MOST_ROWS, MOST_CLUES = 40, 200, 250  # rows are distinct scenes of one action
# While few episodes have done better than the worst, going on and changing the scene are worth this share of a reward.
HOPE, HOPE_FADES = 0.4, 10
IDLING = 0.15  # the share of a reward that a move costs if it changes nothing


class Move(NamedTuple):
    text: str
    action: str
    reward: float
    after: str | None  # the next text; None if the game was over


class Values:
    """Fitted value iteration. An action's worth is what all actions share in a scene, plus its own advantage."""

    def __init__(self, episodes: Sequence[Sequence[Move]]) -> None:
        moves, rewards = _shaped(episodes)
        self.actions = [action for action, _ in Counter(move.action for move in moves).most_common(MOST_ACTIONS)]
        groups: dict[str, defaultdict[str, list[int]]] = {action: defaultdict(list) for action in self.actions}
        for at, move in reversed(list(enumerate(moves))):  # of too many scenes, the latest are kept
            if (own := groups.get(move.action)) is not None and (move.text in own or len(own) < MOST_ROWS):
                own[move.text].append(at)
        used = [at for own in groups.values() for places in own.values() for at in places]
        texts = list(
            dict.fromkeys(text for at in used for text in (moves[at].text, moves[at].after) if text is not None)
        )
        self._clues = Clues([moves[at].text for at in used], 2, MOST_CLUES)
        place, table = {text: at for at, text in enumerate(texts)}, self._clues.table(texts)

        # A row is an action in a scene. The rows of one action lie together.
        sizes = np.array([len(places) for own in groups.values() for places in own.values()])
        scenes = np.array([place[text] for own in groups.values() for text in own])
        spans = np.split(np.arange(len(sizes)), np.cumsum([len(own) for own in groups.values()])[:-1])
        rows, after = (
            np.repeat(range(len(sizes)), sizes),
            np.array([place.get(moves[at].after or "\0", -1) for at in used]),
        )
        distinct, merged = np.unique(scenes, return_inverse=True)
        common = np.argsort(-np.bincount(merged, sizes), kind="stable")[: 2 * MOST_ROWS]
        worth, bounds = np.zeros(len(texts) + 1), np.array([min(0, rewards.min()), max(0, rewards.max())])

        for _ in range(2):
            fits: list[Regression] = []
            widened: list[np.ndarray] = []
            for sweep in range(SWEEPS):
                outcomes = rewards[used] + DISCOUNT * worth[after]
                targets, variance = np.bincount(rows, outcomes) / sizes, outcomes.var() + 1e-9
                shared = (np.bincount(merged, targets) / np.bincount(merged) - targets.mean())[common]
                if not sweep:
                    fits.append(Regression(table[distinct[common]], shared, np.bincount(merged)[common], variance))
                    widened.append(fits[0].widened(table))
                level = targets.mean() + widened[0] @ fits[0].weights(shared)
                gaps = targets - level[scenes]
                if not sweep:
                    fits += [Regression(table[scenes[span]], gaps[span], sizes[span], variance) for span in spans]
                    widened += [fit.widened(table) for fit in fits[1:]]
                self._fits = [(fit, fit.weights(gaps[span])) for fit, span in zip(fits[1:], spans, strict=True)]
                best = np.max([each @ weights for each, (_, weights) in zip(widened[1:], self._fits, strict=True)], 0)
                worth[:-1] = np.clip(level + best, *bounds / (1 - DISCOUNT))

    def advantages(self, texts: Sequence[str], wary: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Their means and standard deviations, with a row for each text and a column for each of `actions`."""
        table = self._clues.table(texts)
        found = [((rows := fit.widened(table)) @ weights, fit.doubt(rows, wary)) for fit, weights in self._fits]
        return np.transpose([mean for mean, _ in found]), np.transpose([doubt for _, doubt in found])


def _shaped(episodes: Sequence[Sequence[Move]]) -> tuple[list[Move], np.ndarray]:
    """The moves, and their rewards with hope added."""
    returns = [sum(move.reward for move in episode) for episode in episodes]
    moves, worst = [move for episode in episodes for move in episode], min(returns)
    rewards = np.array([move.reward for move in moves], float)
    scale = np.abs(rewards).max() or 1
    hope = HOPE * math.exp(-sum(each > worst for each in returns) / HOPE_FADES) * scale
    late = len({*map(len, episodes)}) == 1 and len({move.reward for e in episodes for move in e[:-1]}) == 1
    rewards += hope * np.array([0 if m.after is None else 1 if m.after != m.text else 0.3 for m in moves])
    rewards -= IDLING * scale * np.array([m.after == m.text and not m.reward for m in moves])
    if late:  # neither rewards nor survival tell on the way, so each step shares in how its episode ended
        ends = np.array([episode[-1].reward for episode in episodes])
        rewards = hope / 2 * np.array([m.after != m.text for m in moves]) + np.repeat(
            ends - ends.mean(), len(episodes[0])
        )
    return moves, rewards
