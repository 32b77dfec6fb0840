"""A game in which only a map helps."""

import random

SIDES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


class Maze:
    """A perfect maze of 5 x 5 whose rooms have only names. Nothing pays but the far corner, or every step costs."""

    actions, step_cap = tuple(SIDES), 60

    def __init__(self, layout=0, cost=0, slips=0.0):
        rng, self.cost, self.slips, self.doors, path = random.Random(layout), cost, slips, {(0, 0): {}}, [(0, 0)]
        while path:
            row, column = here = path[-1]
            ways = {side: (row + r, column + c) for side, (r, c) in SIDES.items()}
            ways = {side: to for side, to in ways.items() if to not in self.doors and 0 <= min(to) <= max(to) < 5}
            if not ways:
                path.pop()
                continue
            side, to = rng.choice([*ways.items()])
            self.doors[here][side], self.doors[to] = to, {self.actions[self.actions.index(side) - 2]: here}
            path.append(to)

    def reset(self, seed):
        self.rng, self.at = random.Random(seed), (0, 0)
        return name(self.at), {}

    def step(self, action):
        action = self.rng.choice(self.actions) if self.rng.random() < self.slips else action
        self.at = self.doors[self.at].get(action, self.at)
        won = self.at == (4, 4)
        return name(self.at), float(-self.cost if self.cost else won), won, False, {}


def name(room):
    return f"You are in hall {'abcde'[room[0]]}{'vwxyz'[room[1]]}."
