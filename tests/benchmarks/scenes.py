"""The time that turning an observation into text takes in each game, along random play, beside a whole step's."""

import random
import time
from statistics import fmean
from typing import Any

from rapoa.envs import make
from rapoa.envs.games.babyai.scene import describe
from rapoa.envs.hosting import Hosted

GAMES = ("babyai/open", "crafter/default", "textworld/the_cooking_game", "minihack/Quest-Medium", "nethack/score")
STEPS = 1000


def main() -> None:
    print("| game | text, ms | whole step, ms |\n|---|---|---|")
    for name in GAMES:
        rng, texts, steps, over, seeds = random.Random(0), [], [], True, iter(range(STEPS))
        game: Any = make(name)
        observe = getattr(game, "observe", lambda game=game: describe(game._image, ""))
        hosted = isinstance(game, Hosted)  # its text is made in another process, so only the whole step is timed
        while len(texts) < STEPS:
            if over:
                game.reset(seed=next(seeds) % 3)
            action, began = game.solver_action() if not game.actions else rng.choice(game.actions), time.perf_counter()
            over = any(game.step(action)[2:4])
            stepped = time.perf_counter()
            if not over:
                hosted or observe()
                texts.append(time.perf_counter() - stepped)
                steps.append(stepped - began)
        game.close()
        print(f"| `{name}` | {'' if hosted else f'{1000 * fmean(texts):.2f}'} | {1000 * fmean(steps):.2f} |")


if __name__ == "__main__":
    main()
