"""The other side of `hosting.py`: JSON lines in and out, until its input closes. It must run on Python 3.11.

An engine is made with a task and options, and plays one episode. It has `actions`, `default_action` and `step_cap`,
`reset(seed)`, `step(action)` and `close()`, and, if its actions are free text, `moves()`, which draws legal ones.
Its `check()`, if any, is called once before all episodes. Of this package, it imports from `games` alone.
"""

import importlib
import itertools
import json
import os
import queue
import random
import re
import signal
import sys
import threading
import time
import types
import warnings
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

SECONDS = 120  # for one request, since all other episodes wait for it
MOVES = 10  # that are drawn for random play to choose from


class Episodes:
    """Each has the global random state to itself, so that a seed repeats whatever is played beside it."""

    def __init__(self) -> None:
        self._engines: dict[int, Any] = {}
        self._dice: dict[int, tuple[Any, Any]] = {}
        self._numbers = itertools.count(1)

    def describe(self, recipe: str) -> Any:
        with closing(_made(recipe, 0)) as engine:
            getattr(engine, "check", lambda: None)()
            return engine.actions, engine.default_action, engine.step_cap

    def begin(self, recipe: str, seed: int) -> Any:
        engine, number = _made(recipe, seed), next(self._numbers)
        first = engine.reset(seed)
        self._engines[number], self._dice[number] = engine, (random.getstate(), np.random.get_state())
        return number, first

    def step(self, number: int, action: str) -> Any:
        random.setstate(self._dice[number][0])
        np.random.set_state(self._dice[number][1])
        result = self._engines[number].step(action)
        self._dice[number] = random.getstate(), np.random.get_state()
        return result

    def moves(self, number: int, seed: int) -> Any:
        """Drawn with other dice than the game's, whose next throw they would give away."""
        _seed(seed)
        return list(dict.fromkeys(itertools.islice(self._engines[number].moves(), MOVES)))

    def end(self, number: int) -> None:
        del self._dice[number]
        self._engines.pop(number).close()


def _made(recipe: str, seed: int) -> Any:
    engine, task, options = json.loads(recipe)
    module, _, name = engine.partition(":")
    kind = getattr(importlib.import_module(f"hosted_games.{module}"), name)
    _seed(seed)
    return kind(task, **options)


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _too_slow(*_: Any) -> None:
    raise TimeoutError(f"the game did not answer within {SECONDS} s")


def _listen(stream: int, requests: Any) -> None:
    for line in os.fdopen(stream):
        requests.put(line)
    requests.put(None)
    time.sleep(2)
    os._exit(1)  # a game that is caught in a loop must not outlive its player


def main() -> None:
    requests, replies = queue.SimpleQueue(), os.fdopen(os.dup(1), "w")
    threading.Thread(target=_listen, args=(os.dup(0), requests), daemon=True).start()
    for stream in (0, 1, 2):  # a game may print, or ask for input
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _too_slow)
    games = sys.modules["hosted_games"] = types.ModuleType("hosted_games")
    games.__path__ = [str(Path(__file__).with_name("games"))]
    episodes = Episodes()
    for number, method, arguments in map(json.loads, iter(requests.get, None)):
        signal.alarm(SECONDS)
        try:
            reply = json.dumps({"number": number, "result": getattr(episodes, method)(*arguments)})
        except Exception as error:
            cause = " ".join(re.sub(r"\*{3,}|\x1b\[\d*m", "", str(error)).split())[:500]  # NLTK decorates its errors
            kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
            reply = json.dumps({"number": number, "error": kind + cause})
        signal.alarm(0)
        with suppress(BrokenPipeError):
            print(reply, file=replies, flush=True)


if __name__ == "__main__":
    main()
