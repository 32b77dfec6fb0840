"""Gain for each episode on simulated prompt landscapes. No model is involved: this measures the search alone.

An edit adds a sentence with a hidden effect on the odds of winning. Seeds differ in difficulty, and every change to
the prompts draws the luck afresh.
"""

import argparse
import math
import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, stdev
from typing import Any, NamedTuple

import dspy
from dspy.signatures import make_signature
from rapoa.optimizers import RAPOA
from rapoa.programs.runtime.instructions import prompts_of

TOP = 2.2  # the log-odds that helpful edits approach


class Landscape(NamedTuple):
    level: float  # the start's log-odds of winning a middling seed
    spread: float  # of the seeds' difficulty
    helpful: float  # shares of the edits; the rest do nothing
    harmful: float
    effect: float  # the mean size of either
    kinds: int = 1  # of seeds. A helpful edit helps on one kind alone, and that many times as much.


LANDSCAPES = {
    "steady climb": Landscape(-2.2, 1.8, 0.25, 0.30, 0.9),
    "noisy seeds": Landscape(-1.5, 0.8, 0.15, 0.40, 0.8),
    "needles": Landscape(-4.0, 2.5, 0.07, 0.25, 2.4),
    "specialists": Landscape(-2.2, 1.5, 0.20, 0.30, 0.9, kinds=3),
    "summit": Landscape(1.0, 2.0, 0.00, 0.45, 0.7),
}


class World:
    """One run's hidden truth, with the program and the proposer that live in it."""

    def __init__(self, landscape: Landscape, run: int) -> None:
        self.landscape, self.run, self.episodes = landscape, run, 0
        self.effects: dict[str, float] = {}
        self._edits = random.Random(f"edits {landscape} {run}")

    def sentences(self, program: dspy.Module) -> list[str]:
        return sorted(line for text in prompts_of(program).values() for line in text.splitlines()[1:])

    def chance(self, sentences: list[str], seed: int) -> float:
        level, effects = self.landscape.level, [self.effects[sentence] for sentence in sentences]
        kinds, room = self.landscape.kinds, TOP - level
        gain = kinds * sum(effect for effect in effects if effect > 0 and int(effect * 1e6) % kinds == seed % kinds)
        level += room * math.tanh(gain / room) + sum(effect for effect in effects if effect < 0)
        level += random.Random(f"seed {self.run} {seed}").gauss(0, self.landscape.spread)
        return (1 + math.tanh(level / 2)) / 2

    def success(self, program: dspy.Module) -> float:
        sentences = self.sentences(program)
        return fmean(self.chance(sentences, seed) for seed in range(10_000, 10_500))

    def propose(self, prompts: dict[str, str], evidence: object, lineage: object) -> Iterator[dict[str, str]]:
        shares = self.landscape.helpful, self.landscape.harmful
        for _ in range(3):
            (sign,) = self._edits.choices((1, -1, 0), (*shares, 1 - sum(shares)))
            sentence, name = f"Hint {len(self.effects)}.", self._edits.choice(list(prompts))
            self.effects[sentence] = sign * self._edits.gammavariate(3, self.landscape.effect / 3)
            yield {name: f"{prompts[name]}\n{sentence}"}

    def compile(self, **settings: Any) -> dspy.Module:
        world = self

        class Player(dspy.Module):
            def __init__(self) -> None:
                super().__init__()
                self.eyes = dspy.Predict(make_signature("scene -> summary", "Say what you see"))
                self.hands = dspy.Predict(make_signature("summary -> action", "Say what you do"))

            def forward(self, seed: int) -> dspy.Prediction:
                world.episodes += 1
                sentences = world.sentences(self)
                luck = random.Random(f"luck {world.run} {seed} {sentences}")
                return dspy.Prediction(reward=(luck.random() < world.chance(sentences, seed)) * luck.uniform(0.6, 1))

        trainset = [dspy.Example(seed=seed).with_inputs("seed") for seed in range(400)]
        settings = {"seed": self.run, "num_threads": 1, "proposer": self.propose} | settings
        return RAPOA(lambda _, prediction: prediction.reward, **settings).compile(Player(), trainset=trainset)


def measure(landscape: Landscape, settings: dict[str, Any], run: int) -> dict[str, float]:
    world = World(landscape, run)
    result = world.compile(**settings)
    return {
        "success": world.success(result),
        "episodes": world.episodes,
        "edits": len(world.effects),
        "idle": sum(effect == 0 for effect in world.effects.values()),
        "idle kept": sum(world.effects[sentence] == 0 for sentence in world.sentences(result)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--saving", type=float, default=5, help="the race gets the paper's episodes divided by this")
    options = parser.parse_args()
    print("| landscape | protocol | success | episodes | edits | no-effect edits kept |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for name, landscape in LANDSCAPES.items():
            settings: dict[str, Any] = {"protocol": "paper"}
            for protocol in ("paper", "race"):
                runs = list(pool.map(partial(measure, landscape, settings), range(options.runs)))
                mean = {figure: fmean(run[figure] for run in runs) for figure in runs[0]}
                error = stdev(run["success"] for run in runs) / math.sqrt(len(runs))
                print(
                    f"| {name} | {protocol} | {mean['success']:.3f} ± {error:.3f} | {mean['episodes']:.0f} "
                    f"| {mean['edits']:.0f} | {mean['idle kept'] / mean['idle']:.1%} |",
                    flush=True,
                )
                settings = {"max_episodes": int(mean["episodes"] / options.saving)}


if __name__ == "__main__":
    main()
