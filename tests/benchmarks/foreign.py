"""Whether RAPOA helps a real model in other people's games, from their rewards alone.

    python -m tests.benchmarks.foreign --api-base URL gym/Blackjack-v1 'gym/FrozenLake-v1?is_slippery=false'

The mark to reach: on fresh seeds, the gain's interval lies above zero and the result beats random play. A game's search
for wins is hidden from RAPOA. The exit status is 1 if a game misses the mark.
"""

import argparse
from statistics import fmean
from unittest import mock

import dspy
from rapoa.envs import episodes
from rapoa.envs.reference import random_return
from rapoa.external import connect
from rapoa.metrics import episode_return, paired
from rapoa.optimizers import RAPOA, evaluate
from rapoa.optimizers.rapoa import hindsight
from rapoa.programs import AGENTS

FRESH = 90_000


def reached(env: str, flags: argparse.Namespace) -> bool:
    start, seeds = AGENTS["chat"](history=0, max_steps=flags.max_steps), range(FRESH, FRESH + flags.test)
    optimizer = RAPOA(episode_return, max_episodes=flags.episodes, seed=flags.seed)
    with mock.patch.object(hindsight, "SOURCES", [hindsight.from_rewards]):
        result = optimizer.compile(start, trainset=episodes(env, range(200)))
    print(env, optimizer.result, *optimizer.result.origins, optimizer.result.diff, optimizer.usage, sep="\n")
    before, after = (evaluate(each, episodes(env, seeds), episode_return).scores for each in (start, result))
    gain, chance = paired(before, after), fmean(random_return(env, seed, flags.max_steps) or 0 for seed in seeds)
    held = gain.shows_gain and fmean(after) > chance
    print(
        f"{env}: start {fmean(before):.3f}, RAPOA {fmean(after):.3f}, random play {chance:.3f}.",
        f"The gain is {gain.mean:+.3f} ({gain.low} to {gain.high}). The mark is {'reached' if held else 'missed'}.\n",
    )
    return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="+")
    parser.add_argument("--api-base", required=True)
    parser.add_argument("--episodes", type=int, default=120)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--test", type=int, default=40, help="fresh seeds")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    with dspy.context(lm=connect(api_base=flags.api_base)):
        return int(False in [reached(env, flags) for env in flags.envs])


if __name__ == "__main__":
    raise SystemExit(main())
