"""What a proposer is given. Ours get nothing more than a user's does."""

import functools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import dspy

from ...envs import TextEnv
from ...envs.registry import constants
from ...programs.runtime.instructions import Prompts, demos_of, with_prompts
from ..core.asking import rules_of
from ..core.candidates import Candidate, Proposal
from ..core.rollout import Rollout
from .hindsight import Lesson, Source
from .hindsight.calls import calls_for

type Proposer = Callable[[Prompts, Evidence, Sequence[Candidate]], Iterable[Mapping[str, str]]]


@dataclass
class Evidence:
    """What a proposer may study in one cycle."""

    cycle: int
    played: Sequence[Rollout]  # recent episodes; those of programs that are most like the incumbent come first
    size: int  # of a sample
    modules: Sequence[str]  # the predictors that may be edited in this cycle
    trainset: Sequence[dspy.Example]  # the examples that may be studied; none of them is used for a final decision
    rng: random.Random
    program: Any  # the incumbent, which must not be changed
    gather: Callable[[Sequence[Callable[[], Any]]], list[Any]]  # calls functions at once, and gives their results
    hindsight: Callable[[], Source]
    current: int = 0  # how many of `played` had all of the incumbent's edits, if some did not
    episodes: Sequence[Rollout] = field(init=False)  # the present sample of `played`

    def __post_init__(self) -> None:
        self.resample()

    def resample(self) -> None:
        self.episodes = self.rng.sample(self.played, min(self.size, len(self.played)))

    @property
    def rules(self) -> str | None:
        """How the world works, if the program is an agent and its game says."""
        return next((rules_of(each.trajectory.env) for each in self.played if each.trajectory), None)

    @functools.cached_property
    def failures(self) -> list[Rollout]:
        """The latest episode on each example, if it was lost; or where all were won, if it scored less than another.

        Those of earlier programs are left out once the incumbent loses half as often, since most of them are mended.
        """
        now, earlier = self.played[: self.current], self.played[self.current :]
        outgrown = now and earlier and fmean(not r.won for r in now) < fmean(not r.won for r in earlier) / 2
        latest: dict[int, Rollout] = {}
        for rollout in now if outgrown else self.played:
            latest.setdefault(id(rollout.example), rollout)
        best = max((each.score for each in latest.values() if not each.failed), default=0)
        lost = [each for each in latest.values() if not each.won and (each.failed or each.score < best)]
        return lost or [each for each in latest.values() if not each.won or each.score < best]

    @functools.cached_property
    def lessons(self) -> list[Lesson]:
        """What hindsight knows: questions that the program can meet, with their right answers."""
        return self.hindsight().lessons(self.played)

    def calls(self, lesson: Lesson) -> dict[str, Mapping[str, Any]]:
        """A lesson as a demonstration for each predictor that may be edited. The one that answers comes last."""
        return {name: demo for name, demo in calls_for(self.program, lesson).items() if name in self.modules}

    def screen(self, lessons: Sequence[Lesson], proposal: Mapping[str, str] | None = None) -> list[bool]:
        """Whether an agent, with a proposal if one is given, takes the right step in each lesson. Each costs a step."""
        added, own = proposal.demos if isinstance(proposal, Proposal) else {}, demos_of(self.program)
        agent = with_prompts(self.program, proposal or {}, {n: [*own.get(n, ()), *added[n]] for n in added})

        def decide(lesson: Lesson) -> bool:
            moment = lesson.moment
            assert moment
            game = TextEnv()
            game.actions = moment.step.offered or constants(moment.env).actions
            step = agent.act(game, moment.mission, moment.step, moment.past)
            return step.action in lesson.right and not step.parse_failed

        return self.gather([functools.partial(decide, lesson) for lesson in lessons])
