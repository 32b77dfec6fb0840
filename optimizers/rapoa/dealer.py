"""Chooses each episode of a race: which edits it has, and which example it plays."""

import itertools
import random
from collections import Counter, defaultdict

from .field import DROP, Field
from .ratings import MEMORY

WEAR = 0.05  # how much less a seed is worth with each use, so that no edit is judged on a few seeds alone

type Deal = tuple[int, frozenset[int]]  # a seed, which is an example's place, and the edits


class Dealer:
    def __init__(self, field: Field, examples: int, rng: random.Random) -> None:
        self._field, self._examples, self._rng = field, examples, rng
        self.dealt: defaultdict[frozenset[int], set[int]] = defaultdict(set)  # the seeds of each set of edits
        self.barred: set[int] = set()  # seeds that some edit shows as demonstrations
        self._uses: Counter[int] = Counter()

    def deal(self) -> Deal | None:
        """To play the same prompts on a seed again would repeat an episode, not add one."""
        deal = self._aim() or next(filter(None, (self._draw() for _ in range(20 if self._field.open else 1))), None)
        if deal:
            self._uses[deal[0]] += 1
            self.dealt[deal[1]].add(deal[0])
        return deal

    def _aim(self) -> Deal | None:
        """An edit first plays the failures that it was written for, as does the incumbent if it has changed since."""
        field, accepted = self._field, self._field.accepted
        for edit, trial in field.open.items():
            for seed, chosen in itertools.product(trial.targets, (accepted | {edit}, accepted)):
                if seed not in self.dealt[chosen] and not field.obstacle(edit, accepted):
                    return seed, chosen
        return None

    def _draw(self) -> Deal | None:
        """Each open edit is included about as often as it is likely to help, on the seed that tells most."""
        field, ratings, chosen = self._field, self._field.ratings, self._field.accepted
        least = min(0.5, 1.5 / (len(field.open) or 1))  # a small field leaves room to try even the doubtful
        for edit in self._rng.sample(list(field.open), len(field.open)):
            if self._rng.random() < min(0.9, max(least, DROP, ratings.helps(edit))) and not field.obstacle(
                edit, chosen
            ):
                chosen |= {edit}
        reach = len(self._uses.keys() | self.barred) + 1
        known = range(max(0, reach - MEMORY // 2), min(reach, self._examples))
        if not (seeds := [seed for seed in known if seed not in self.dealt[chosen] and seed not in self.barred]):
            return None
        if not field.open:  # the incumbent is looking for failures, which are likeliest where it has not been
            return min(
                seeds, key=lambda seed: (seed in field.latest and field.latest[seed].won, self._uses[seed])
            ), chosen
        skill = ratings.skill(chosen)
        return max(seeds, key=lambda seed: ratings.information(seed, skill) / (1 + WEAR * self._uses[seed])), chosen
