"""ARC against every fixed workflow, on word problems, multiple choice and large arithmetic together.

    python -m tests.benchmarks.mixed --api-base http://127.0.0.1:8000/v1 --out runs/mixed

The mark to reach: no lower accuracy than the best fixed workflow for 30% fewer tokens, or higher accuracy with an
interval that excludes zero. It is judged twice: against the workflows as they come, and with the calculator. The best
one is chosen on the test questions themselves, which favours it. A workflow left out of `--workflows` is played, as it
comes, only until it has missed more questions than ARC did, and so cannot be more accurate. With `--out`, the same
command resumes. With `--scripted` in place of a server it measures the search alone, and no model.
"""

import argparse
import random
from contextlib import nullcontext
from statistics import fmean
from typing import Any

import dspy
from rapoa.external import connect, load_questions, track
from rapoa.metrics import answer_correct, paired
from rapoa.optimizers import ARC, evaluate
from rapoa.programs import Workflow
from rapoa.programs.workflows import WORKFLOWS

from tests.fakes.scripted import scripted_lm

SAVING = 0.3
KINDS = "words", "choice", "arithmetic"
Examples = list[dspy.Example]


def arithmetic(count: int) -> Examples:
    rng, examples = random.Random(0), []
    for _ in range(count):
        a, b, c = rng.randrange(10**4, 10**6), rng.randrange(10**3, 10**5), rng.randrange(10**3, 10**7)
        forms = {
            f"What is {a} times {b}?": a * b,
            f"Compute {a} * {b} - {c}.": a * b - c,
            f"What is the remainder when {a * c} is divided by {b}?": a * c % b,
        }
        question, answer = rng.choice([*forms.items()])
        examples.append(dspy.Example(question=question, answer=[str(answer)]).with_inputs("question"))
    return examples


def mixture(words: list[str], choices: list[str], train: int, test: int) -> tuple[Examples, Examples]:
    """Up to so many of each kind. The test questions are drawn first, so they do not depend on `train`."""
    kinds = [[each for name in names for each in load_questions(name)] for names in (words, choices)]
    drawn = [*(random.Random(0).sample(each, len(each)) for each in kinds), arithmetic(train + test)]
    sides: tuple[Examples, Examples] = [], []
    for kind, examples in zip(KINDS, drawn, strict=True):
        for at, example in enumerate(examples[: train + test]):
            sides[at < test].append(example.copy(group=kind, dataset="mixed").with_inputs("question"))
    return sides


def script(examples: Examples) -> Any:
    """Reasoning helps word problems, the calculator arithmetic, and nothing a choice. Every reply has luck in it."""
    known = {each.question[:200]: each for each in examples}

    def reply(system: str, conversation: str, seed: int | None = None) -> str:
        example = known.get(conversation[:200]) or next(e for k, e in known.items() if conversation.startswith(k))
        if example.group == "arithmetic" and "<calculator>" in system and "<result>" not in conversation:
            return "<calculator>1 + 1</calculator>"
        if "Final Answer" not in system:
            return "I think it over. " * 40
        chance = {
            "words": 0.8 if "think it over" in conversation else 0.3 if "as few words" in system else 0.55,
            "choice": 0.6,
            "arithmetic": 0.95 if "<result>" in conversation else 0.1,
        }[example.group]
        luck = random.Random(system + conversation)
        draw = luck.random() if luck.random() < 0.3 else random.Random(example.question).random()
        return (
            "Well. " * 60 * ("as few words" not in system)
            + f"\nFinal Answer: {example.answer[0] if draw < chance else '?'}"
        )

    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--api-base")
    source.add_argument("--scripted", action="store_true")
    parser.add_argument("--model")
    parser.add_argument("--words", nargs="+", default=["gsm8k"], help="data sets or files of word problems")
    parser.add_argument("--choices", nargs="+", default=["mmlu"], help="data sets or files of multiple choice")
    parser.add_argument("--train", type=int, default=100, help="questions of each kind")
    parser.add_argument("--test", type=int, default=50, help="questions of each kind")
    parser.add_argument("--workflows", nargs="+", default=WORKFLOWS, help="each runs with and without the calculator")
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--max-tokens", type=int, help="of every reply")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--out")
    flags = parser.parse_args()

    train, test = mixture(flags.words, flags.choices, flags.train, flags.test)
    if flags.scripted:
        lm, threads = scripted_lm(script(train + test), True), 1
    else:
        lm, threads = connect(flags.model, flags.api_base, max_tokens=flags.max_tokens), flags.workers

    def tested(name: str, program: Workflow) -> tuple[list[float], float]:
        played = evaluate(program, test, answer_correct, num_threads=threads, label=name).rollouts
        scores, tokens = [each.score for each in played], fmean(each.usage.tokens for each in played)
        kinds = (f"{k} {fmean(each.score for each in played if each.example.group == k):4.0%}" for k in KINDS)
        print(f"{name:28} {fmean(scores):6.1%} {tokens:7,.0f} tokens ", *kinds, sep="  ", flush=True)
        return scores, tokens

    def bounded(name: str, most: float) -> None:
        """The arithmetic comes first, since a model without tools misses most of it."""
        played, waiting = [], test[::-1]
        while waiting and (needed := int(most + 1 - sum(1 - each.score for each in played))) > 0:
            batch, waiting = waiting[:needed], waiting[needed:]
            played += evaluate(Workflow(name), batch, answer_correct, num_threads=threads, label=name).rollouts
        ceiling = (sum(each.score for each in played) + len(waiting)) / len(test)
        tokens = fmean(each.usage.tokens for each in played)
        print(f"{name:20} at most {ceiling:6.1%} {tokens:7,.0f} tokens on the {len(played)} played", flush=True)

    print(f"{len(train)} training and {len(test)} test questions, on {lm.model}.")
    with dspy.context(lm=lm), track(flags.out) if flags.out else nullcontext():
        learned = []
        for seed in range(flags.runs):
            optimizer = ARC(answer_correct, max_episodes=flags.episodes, seed=seed, num_threads=threads)
            program = optimizer.compile(Workflow(), trainset=train)
            print(optimizer.result, optimizer.result.diff, f"The search took {optimizer.tokens:,} tokens.", sep="\n")
            learned.append(tested(f"ARC, seed {seed}", program))
            if optimizer.policy and not optimizer.result.improved:  # tells a poor policy from a short confirmation
                program.policy = optimizer.policy
                tested("its unconfirmed policy", program)
        for tools, equipped in enumerate(("", " with calculator")):
            fixed = {n + equipped: tested(n + equipped, Workflow(n, tools=tools)) for n in flags.workflows}
            best = max(fixed, key=lambda name: (fmean(fixed[name][0]), -fixed[name][1]))
            for scores, tokens in learned:
                gain, saved = paired(fixed[best][0], scores), 1 - tokens / fixed[best][1]
                reached = (gain.mean >= 0 and saved >= SAVING) or (gain.low or 0) > 0
                print(
                    f"Against {best}: {gain.mean:+.1%} ({gain.low:+.1%} to {gain.high:+.1%}), and {saved:.0%} saved.",
                    f"The mark is {'reached' if reached else 'missed'}.",
                )
        for name in WORKFLOWS:
            if learned and name not in flags.workflows:
                bounded(name, max(len(scores) - sum(scores) for scores, _ in learned))


if __name__ == "__main__":
    main()
