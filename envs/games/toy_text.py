"""Gymnasium's toy-text games in words: what `Adopted` needs to know of each, and they do not say."""

import functools
from typing import Any

import numpy as np

SIDES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
DISCOUNT = 0.99  # so that of two sure ways, the shorter is the better


class Words:
    action_names: tuple[str, ...]
    free = False
    step_cap = 100  # unless Gymnasium stops it

    def __init__(self, env: Any) -> None:
        self.env, self.game = env, type(self).__name__.lower()

    def scene(self, observation: Any) -> str:
        raise NotImplementedError

    def won(self, reward: float) -> bool:
        """Of a game that has ended."""
        return True


class Tabular(Words):
    """A game that gives its table of transitions, from which the best moves follow."""

    @functools.cached_property
    def _values(self) -> np.ndarray:
        table = self.env.P
        return _action_values(tuple((s, a, *each) for s in table for a in table[s] for each in table[s][a]))

    def winning_actions(self) -> list[int]:
        values = self._values[int(self.env.s)]
        return np.flatnonzero(values > values.max() - 1e-9).tolist() if np.ptp(values) else []

    def solver_action(self) -> int:
        return next(iter(self.winning_actions()), 0)


class FrozenLake(Tabular):
    action_names = ("left", "down", "right", "up")
    TILES = {"S": "ice", "F": "ice", "H": "a hole", "G": "the goal"}  # noqa: RUF012

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        slippery = any(sum(chance > 0 for chance, *_ in outcomes) > 1 for outcomes in env.P[0].values())
        ice = " The ice is slippery: a move may take you to either side instead, but never backwards."
        self.mission = "Reach the goal without falling into a hole." + ice * slippery

    def scene(self, observation: Any) -> str:
        rows = [b"".join(row).decode() for row in self.env.desc.tolist()]
        place = _place([[self.TILES[tile] for tile in row] for row in rows], *divmod(observation, self.env.ncol))
        return "\n".join([place, "Map (S start, F ice, H hole, G goal):", *rows])

    def won(self, reward: float) -> bool:
        return self.env.desc.flat[self.env.s] == b"G"


class CliffWalking(Tabular):
    action_names = ("up", "right", "down", "left")
    mission = "Reach the goal in as few steps as you can, without stepping off the cliff."

    def scene(self, observation: Any) -> str:
        height, width = self.env.shape
        tiles = [["ground"] * width] * (height - 1) + [["ground", *["the cliff"] * (width - 2), "the goal"]]
        return _place(tiles, *divmod(observation, width))


class Taxi(Tabular):
    action_names = ("south", "north", "east", "west", "pick up", "drop off")
    mission = "Pick up the passenger, and drop them off at their destination."
    STANDS = ("R", "G", "Y", "B")

    def scene(self, observation: Any) -> str:
        row, column, passenger, destination = self.env.decode(observation)

        def stand(index: int) -> str:
            down, right = np.subtract(self.env.locs[index], (row, column)).tolist()
            return f"{self.STANDS[index]}, {_way(down, right, ('south', 'north', 'east', 'west'))}"

        walls = [self.action_names[side] for side in range(4) if not self.env.action_mask(observation)[side]]
        return "\n".join(
            [
                f"The taxi is in row {row + 1}, column {column + 1}. Walls beside it: {', '.join(walls) or 'none'}.",
                f"The passenger is {'in the taxi' if passenger == len(self.STANDS) else f'at {stand(passenger)}'}.",
                f"The destination is {stand(destination)}.",
                "Map (north is up; | is a wall, : is open):",
                *(b"".join(line).decode() for line in self.env.desc.tolist()),
            ]
        )


class Blackjack(Words):
    action_names = ("stick", "hit")
    mission = "End with a higher total than the dealer's, without passing 21."
    step_cap = 21

    def scene(self, observation: Any) -> str:
        self._hand = total, dealer, soft = observation
        ace = "with an ace that counts as 11" if soft else "with no ace that counts as 11"
        return f"Your total is {total}, {ace}. The dealer shows {'an ace' if dealer == 1 else dealer}."

    def won(self, reward: float) -> bool:
        return reward > 0

    def solver_action(self) -> int:
        """The basic strategy for an endless deck."""
        total, dealer, soft = self._hand
        if soft:
            return int(total < (18 if 2 <= dealer <= 8 else 19))
        return int(total < (12 if 4 <= dealer <= 6 else 13 if 2 <= dealer <= 3 else 17))


def words_for(env: Any) -> Words | None:
    kind = type(env)
    known = {f"{words.__name__}Env": words for words in (FrozenLake, CliffWalking, Taxi, Blackjack)}
    return known[kind.__name__](env) if kind.__module__.startswith("gymnasium.") and kind.__name__ in known else None


def _place(tiles: list[list[str]], row: int, column: int) -> str:
    cells = {(r, c): tile for r, line in enumerate(tiles) for c, tile in enumerate(line)}
    beside = (f"{side}: {cells.get((row + r, column + c), 'the edge')}" for side, (r, c) in SIDES.items())
    goals = (_way(r - row, c - column, ("down", "up", "right", "left")) for (r, c), t in cells.items() if "goal" in t)
    return (
        f"You are in row {row + 1} of {len(tiles)}, column {column + 1} of {len(tiles[0])}. "
        f"The goal is {' or '.join(goals)}.\nNext to you, {'; '.join(beside)}."
    )


def _way(down: int, right: int, names: tuple[str, ...]) -> str:
    parts = ((down, names[down < 0]), (right, names[2 + (right < 0)]))
    return " and ".join(f"{abs(steps)} {side}" for steps, side in parts if steps) or "here"


@functools.lru_cache(16)
def _action_values(table: tuple[tuple[float, ...], ...]) -> np.ndarray:
    """By value iteration. A row holds state, action, chance, next state, reward and whether that is the end."""
    state, action, chance, following, reward, ended = np.array(table, float).T
    width, following = int(action.max()) + 1, following.astype(int)
    pairs, values = (state * width + action).astype(int), np.zeros((int(state.max()) + 1, width))
    for _ in range(3000):
        gains = chance * (reward + DISCOUNT * (1 - ended) * values.max(1)[following])
        before, values = values, np.bincount(pairs, gains).reshape(values.shape)
        if np.abs(values - before).max() < 1e-12:
            break
    return values
