"""Whether ACON helps a real model: `python -m tests.benchmarks.acon_floor --api-base URL [--env gates/default]`.

The floor: on fresh seeds, the learned guideline's success is within 5 points of the uncompressed agent's, at half its
peak tokens, and above the naive guideline's with an interval that excludes zero. A `--student` must keep 90% of the
learned guideline's success. The exit status is 1 if any of that fails. The same command resumes.
"""

import argparse

import dspy
from rapoa.envs import episodes
from rapoa.external import connect, track
from rapoa.metrics import episode_return, paired
from rapoa.optimizers import ACON, evaluate
from rapoa.programs import AGENTS, compressed, load_agent


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api-base", required=True)
    parser.add_argument("--env", default="vault/default")
    parser.add_argument("--seeds", type=int, default=40, help="how many, from 500 on")
    parser.add_argument("--tasks", type=int, default=12, help="that the search learns from")
    parser.add_argument("--threshold", type=int, default=120)
    parser.add_argument("--reply-tokens", type=int, default=160, help="of the compressor")
    parser.add_argument("--program", help="the result of an earlier search, in place of a new one")
    parser.add_argument("--student", help="a distilled compressor's folder")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--out", default="runs/acon-floor")
    flags = parser.parse_args(words)

    chat, fresh = AGENTS["chat"](), episodes(flags.env, range(500, 500 + flags.seeds))
    naive = compressed(chat, history_threshold=flags.threshold, reply_tokens=flags.reply_tokens)
    with dspy.context(lm=connect(api_base=flags.api_base)), track(flags.out):
        if flags.program:
            learned = load_agent(flags.program)
        else:
            search = ACON(episode_return, tasks=flags.tasks, analyses=3, mutator_tokens=400, num_threads=flags.workers)
            learned = search.compile(naive, trainset=episodes(flags.env, range(42, 442)))
            print(search.result, search.result.diff, sep="\n")
        agents = {"whole": compressed(chat, "none"), "naive": naive, "learned": learned}
        if flags.student:
            agents["distilled"] = learned.deepcopy()
            agents["distilled"].history_compressor.lm = connect(flags.student)
        found = {
            name: evaluate(agent, fresh, episode_return, num_threads=flags.workers, label=name)
            for name, agent in agents.items()
        }

    success, peak = (
        {name: each.figures[part] for name, each in found.items()} for part in ("success_rate", "peak_tokens")
    )
    print(f"| context, on {flags.seeds} seeds | success | peak tokens |\n|---|---|---|")
    for name in found:
        print(f"| {name} | {success[name]:.0%} | {peak[name]:.0f} |")
    gain = paired(found["naive"].scores, found["learned"].scores)
    checks = {
        "success within 5 points of the whole context's": success["learned"] >= success["whole"] - 0.05 - 1e-9,
        "half the peak tokens": peak["learned"] <= peak["whole"] / 2,
        f"above the naive guideline, by {gain.mean:+.2f} (95% interval {gain.low} to {gain.high})": gain.shows_gain,
    }
    if flags.student:
        checks["the student keeps 90% of the success"] = success["distilled"] >= 0.9 * success["learned"] > 0
    for check, held in checks.items():
        print("held:  " if held else "MISSED:", check)
    return int(not all(checks.values()))


if __name__ == "__main__":
    raise SystemExit(main())
