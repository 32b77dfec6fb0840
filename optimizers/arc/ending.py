"""How ARC and its searches end: what they found is confirmed against the start, with its tokens counted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import dspy

from ...envs.errors import BadInput
from ...metrics.shaping import priced_reward
from ...programs.runtime.instructions import prompts_of
from ...programs.workflows import Workflow
from ...programs.workflows.program import configured, question_key
from ..core.confirmation import FIRST_LOOK, Player, confirm, hold_out
from ..core.result import Result
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from ..core.transcripts import clip
from .settings import ArcSettings

MOST, SHARE = 100, 0.25  # questions to confirm on; their share of the training questions, and of the budget
SHOWN = 6  # configurations in a diff
UNFINISHED = Result(False, "Nothing was kept: the search ended before anything was confirmed.")

Examples = list[dspy.Example]


def parted(
    student: Workflow, trainset: Examples | None, valset: Examples | None, seed: int
) -> tuple[Examples, Examples]:
    """The questions to learn from and the ones to confirm on, both shuffled. None is among both."""
    given = [*(trainset or ()), *(valset or ())]
    if not isinstance(student, Workflow) or not given or not all("question" in each for each in given):
        raise BadInput("ARC compiles a rapoa.programs.Workflow, and needs training examples that have a `question`.")
    if not trainset or not valset or {*map(_key, trainset)} <= {*map(_key, valset)}:
        trainset, valset = list({_key(each): each for each in given}.values()), []
    train, held = hold_out(trainset, valset, MOST, seed, SHARE)
    unseen = {_key(each): each for each in held}
    return [each for each in train if _key(each) not in unseen], list(unseen.values())


def kept_back(budget: int, held: Sequence[dspy.Example]) -> int:
    """The episodes that the confirmation may need: two for each question."""
    return 2 * min(len(held), max(int(budget * SHARE / 2), min(FIRST_LOOK, budget // 4)))


def confirmed(rollouts: Rollouts, start: Workflow, found: Workflow, held: Examples, settings: ArcSettings) -> Result:
    def player(program: Workflow) -> Player:
        return lambda example: rollouts.start(prompts, configured(example, program.choose(example.question)))

    def value(rollout: Rollout) -> float:
        return priced_reward(rollout.score, rollout.prediction, settings.token_price)

    if not held:
        return Result(False, "Nothing was kept: there were too few questions to set any aside, so give more.")
    if all(found.choose(each.question) == start.choose(each.question) for each in held):
        return Result(False, "Nothing was kept: no configuration did better than the start's; a larger budget may.")
    prompts = prompts_of(start)
    outcome = confirm(rollouts, player(start), player(found), held, value=value)
    result = outcome.concluded()
    if not outcome.differences:
        return result
    before, after = (fmean(each.usage.tokens for each in side) for side in (outcome.start, outcome.result))
    reason = f"{result.reason[:-1]} (tokens count too: {after:,.0f} a question, against the start's {before:,.0f})."
    diff = "\n".join([*_choices("-", start, held), *_choices("+", found, held)])
    return replace(result, reason=reason, diff=diff if result.improved else "")


def _choices(sign: str, program: Workflow, examples: Examples) -> list[str]:
    chosen = {each.question: program.choose(each.question) for each in examples}
    counts, samples = Counter(chosen.values()), {configuration: text for text, configuration in chosen.items()}
    if len(counts) == 1:
        return [f"{sign}every question: {next(iter(counts)).description}"]
    lines = [
        f"{sign}{count / len(chosen):.0%} of the questions: {each.description}\n"
        f"{sign}    such as: {clip(' '.join(samples[each].split()), 100)}"
        for each, count in counts.most_common(SHOWN)
    ]
    return lines + [f"{sign}the rest: {len(counts) - SHOWN} rarer configurations"] * (len(counts) > SHOWN)


def _key(example: dspy.Example) -> str:
    return question_key(example.question)
