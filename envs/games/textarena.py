"""TextArena's games from the seat of one player. An engine for `worker.py`."""

import copy
import difflib
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import textarena as ta
from textarena.envs.registration import ENV_REGISTRY

Kind: Any = ta.ObservationType
MOST_PLAYERS = 8
SHOWN = 200  # of the latest messages; some games have no last turn
TRIED = 300  # candidates for one random move
VARIABLE = re.compile(r"(?<![A-Za-z])([A-Za-z])?\d+|\b[XYN]\b|<\w+>")  # a square, a number, or what stands for one
REHEARSED = 6  # turns, to see that the random opponent finds moves
STEP_CAP = 500  # where a game names no limit


class Game:
    actions, default_action = (), ""

    def __init__(
        self, task: str, at_random: bool, players: int | None = None, seat: int | None = None, **options: Any
    ) -> None:
        if task not in ENV_REGISTRY:
            near = difflib.get_close_matches(task, [name for name in ENV_REGISTRY if not name.endswith("-raw")], 3, 0)
            raise ValueError(f"TextArena has no such game. The nearest names are {', '.join(near)}.")
        self._game = self._bare = ta.make(task, **options)
        while isinstance(self._bare, ta.Wrapper):
            self._bare = self._bare.env
        self._at_random, self._seat, self._told = at_random, seat, defaultdict(list)
        self._players = self._seated([players] if players else range(1, MOST_PLAYERS + 1))
        if seat not in (None, *range(self._players)):
            raise ValueError(f"seat must be from 0 to {self._players - 1}, not {seat!r}.")
        turns = self._bare.state.max_turns
        self.step_cap = 2 * turns + 4 if turns else STEP_CAP  # a turn may begin with an invalid move

    def reset(self, seed: int) -> Any:
        self._game.reset(num_players=self._players, seed=seed)
        self._seat, self._over = seed % self._players if self._seat is None else self._seat, False
        return self._turn()[::4]

    def step(self, action: str) -> Any:
        self._over = self._over or _played(self._game, action)  # the others may end a game before its first move
        return self._turn()

    def moves(self) -> Iterator[str]:
        """Games list no moves, so those in the player's texts are tried on a copy, also with other numbers in them."""
        player = self._bare.state.current_player_id
        text = "\n".join(self._seen(player).values())
        shown = list(dict.fromkeys(re.findall(r"\[[^\[\]\n]+\]", text)))
        numbers = sorted({0, *map(int, re.findall(r"\b\d{1,3}\b", text))})
        pools = (numbers, range(10), range(numbers[-1] + 1))

        def varied(found: re.Match[str]) -> str:
            letter = random.choice("abcdefghij") * bool(found[1])
            return f"{letter.upper() if (found[1] or '').isupper() else letter}{random.choice(random.choice(pools))}"

        shapes = list({VARIABLE.sub("0", move): move for move in shown}.values())
        others = (VARIABLE.sub(varied, move) for move in random.choices(shapes, k=TRIED * bool(shapes)))
        candidates = list(dict.fromkeys([*shown, *others]))
        for move in random.sample(candidates, len(candidates) * (not self._over)):
            trial, refused, dice = copy.deepcopy(self._bare, {id(self._bare.state.logs): []}), [], random.getstate()
            trial.state.set_invalid_move = lambda *_, seen=refused, **__: seen.append(True)
            _played(trial, move)
            random.setstate(dice)
            if not refused:
                yield move

    def check(self) -> None:
        """An opponent that cannot move would lose every game."""
        self._over = self._players == 1 or not self._at_random
        for _ in range(REHEARSED):
            if not self._over:
                player, messages = self._bare.get_observation()
                self._told[player] += messages
                if (move := next(self.moves(), None)) is None:
                    raise ValueError("The random opponent finds no legal move. Add ?opponent=my_module:function.")
                self._over = self._game.step(move)[0]

    def close(self) -> None:
        """It holds nothing."""

    def _seated(self, counts: Any) -> int:
        """The first number of players that the game takes. It says so only by refusing the others."""
        refusal: Any = None
        for count in counts:
            try:
                self._game.reset(num_players=count, seed=0)
            except (AssertionError, ValueError) as error:
                refusal = refusal or error
            else:
                return self._bare.state.num_players
        raise refusal

    def _turn(self) -> Any:
        """Plays on to the next move that is not made here."""
        state = self._bare.state
        while not self._over:
            player, messages = self._bare.get_observation()
            self._told[player] += messages
            if player == self._seat or not self._at_random:
                return self._seen(player), 0.0, False, False, {"opponent": player != self._seat}
            if (move := next(self.moves(), None)) is None:  # an illegal one would hand the agent an unearned win
                info = {"won": False, "report": "The random opponent found no legal move."}
                return self._seen(self._seat), 0.0, False, True, info
            self._over = self._game.step(move)[0]
        self._told[self._seat] += state.observations[self._seat]
        state.observations[self._seat] = []
        rewards, about = self._game.close()
        reward, reason = float((rewards or {}).get(self._seat, 0)), about[self._seat].get("reason") or ""
        info = {"won": reward >= 1, "report": reason * (reward < 1)}
        info |= {"progress": min(max(reward, 0), 1)} if self._players == 1 else {}
        return self._seen(self._seat), reward, True, False, info

    def _seen(self, player: Any) -> dict[str, str]:
        """The game's prompt is the mission. The scene is every other message, with the latest board alone."""
        told = self._told[player]
        boards = [text for _, text, kind in told if kind is Kind.GAME_BOARD]
        lines = [
            text if sender == ta.GAME_ID else f"{'You' if sender == player else f'Player {sender}'}: {text}"
            for sender, text, kind in told
            if kind not in (Kind.PROMPT, Kind.GAME_BOARD)
        ]
        return {
            "mission": "\n".join(text for _, text, kind in told if kind is Kind.PROMPT).strip(),
            "text": "\n".join([*lines[-SHOWN:], *boards[-1:]]).strip() or "No move has been made.",
        }


def _played(game: Any, move: str) -> bool:
    """Whether the game is over. Some games raise at a malformed move, such as a8a8 in chess, which is only illegal."""
    try:
        return game.step(move)[0]
    except Exception:
        return game.step("")[0]
