"""What each action is worth in a scene, as far as the scene's words and the steps played so far tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .regression import Regression
from .words import Clues, read

DISCOUNT = 0.8
SWEEPS = 12  # of value iteration, for each of the two choices of features
MOST_ACTIONS, MOST_ROWS, MOST_CLUES = 40, 200, 250  # rows are distinct scenes of one action
# While few episodes have done better than the worst, going on and changing the scene are worth this share of a reward.
HOPE, HOPE_FADES = 0.4, 10
IDLING = 0.15  # the share of a reward that a move costs if it changes nothing
COMMON = 6  # scenes with a word, from which it is judged to be fleeting or lasting
FLEETING = 0.3  # how often such a word stays for the next scene, at most, from 0 (by chance) to 1 (always)
PLAIN = 3.5  # standard deviations by which a lasting word stays more often than by chance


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
        # A last reward comes once. Without so tight a bound, errors of the fit grow until waiting beats winning.
        reach = np.where([move.after is None for move in moves], rewards, rewards / (1 - DISCOUNT))
        worth, bounds = np.zeros(len(texts) + 1), (min(0, reach.min()), max(0, reach.max()))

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
                worth[:-1] = np.clip(level + best, *bounds)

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
    noise, ended = _fleeting(moves), np.array([move.after is None for move in moves])
    changed = np.array(
        [m.after != m.text and (noise is None or bool((_words(m.text) ^ _words(m.after)) - noise)) for m in moves]
    )
    silent = len({*map(len, episodes)}) == 1 and len({move.reward for e in episodes for move in e[:-1]}) == 1
    if silent and noise is None:  # nothing tells on the way, so each step shares in how its episode ended
        ends = np.array([episode[-1].reward for episode in episodes])
        return moves, hope / 2 * changed + np.repeat(ends - ends.mean(), len(episodes[0]))
    # An end that pays is worth all the hope that going on could bring, or winning would look like a loss.
    hoped = np.where(ended, (rewards > 0) / (1 - DISCOUNT), np.where(changed, 1, 0.3))
    return moves, rewards + hope * hoped - IDLING * scale * (~changed & (rewards == 0))


def _fleeting(moves: Sequence[Move]) -> set[str] | None:
    """The words that come and go by chance, as the weather does. None unless others last until a move ends them."""
    pairs = [(_words(move.text), _words(move.after)) for move in moves if move.after is not None]
    seen, came = (Counter(word for pair in pairs for word in pair[side]) for side in (0, 1))
    stayed = Counter(word for before, after in pairs for word in before & after)
    fleeting, lasting = set[str](), False
    for word, count in seen.items():
        if count >= COMMON and 0 < (chance := came[word] / len(pairs)) < 1:
            excess = stayed[word] / count - chance
            if excess < FLEETING * (1 - chance):
                fleeting.add(word)
            elif stayed[word] < count:
                lasting |= excess > PLAIN * math.sqrt(chance * (1 - chance) / count)
    return fleeting if lasting else None


def _words(text: str | None) -> set[str]:
    return {*read(text or "", 1)[0]}
