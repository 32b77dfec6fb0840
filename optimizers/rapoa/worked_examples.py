"""Worked examples for an agent's prompts, drawn from winning moves.

Small models follow examples far better than rules. Moments are grouped into situations by what the scene says of the
mission's objects, and each situation is taught the action that wins most often in it, so the examples agree.
"""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...programs import Agent, Step
from ...programs.runtime.instructions import Prompts
from .decision_list import Rule, decision_list
from .hindsight import Moment, sightings

HEADING = "Examples from winning play:"
# The examples show no current plan, and a small model that is given one copies it.
FRESH_PLAN = "The current plan is out of date. Write a new one from the summary every turn."
UNSEEN = "not in view"
SITUATIONS = 14  # the most that are taught
MIN_CASES = 3  # of a situation, before its best action is believed
WITH_SCENE = 6  # examples for a predictor that reads whole scenes, which are long


class Playbook:
    def __init__(self, winning: Iterable[Moment], things: re.Pattern[str]) -> None:
        self.things = things
        cases: defaultdict[str, list[Moment]] = defaultdict(list)
        for moment in winning:
            if situation := self.situation(moment):
                cases[situation].append(moment)
        commonest = sorted(cases, key=lambda situation: -len(cases[situation]))[:SITUATIONS]
        self.cases = {situation: cases[situation] for situation in commonest if len(cases[situation]) >= MIN_CASES}
        self.actions = {
            situation: Counter(action for moment in moments for action in moment.winning).most_common(1)[0][0]
            for situation, moments in self.cases.items()
        }

    def situation(self, moment: Moment) -> str:
        """Where the mission's objects are, with all numbers above 1 alike; empty if that is ambiguous."""
        places = sightings(moment, self.things).values()
        if not places or any(len(place) > 1 for place in places):
            return ""
        text = " / ".join(place[0] if place else UNSEEN for place in places)
        return re.sub(r"\b(?!1\b)\d+", "n", text) + " / carrying" * bool(moment.step.carrying)

    def ideal(self, moment: Moment) -> Step:
        """The step that is taught for a moment: what the scene says of the mission's objects, and the best action."""
        places = {name: found[0] if found else UNSEEN for name, found in sightings(moment, self.things).items()}
        summary = " ".join(f"The {name} is {place}." for name, place in places.items())
        action = self.actions[self.situation(moment)]
        plan = f"It is {', and the next is '.join(places.values())}, so {action}."
        return Step(scene=moment.step.scene, carrying=moment.step.carrying, summary=summary, plan=plan, action=action)

    def rules(self) -> list[Rule]:
        """The playbook in a few rules about the words of a summary, other than objects' names."""
        steps = (self.ideal(moment) for moments in self.cases.values() for moment in moments)
        return decision_list((self.things.sub(".", step.summary), step.action) for step in steps)

    def draw(self, rng: random.Random) -> list[Moment]:
        """A moment for each situation, and more for a common one. Any first few of them show varied actions."""
        total = sum(map(len, self.cases.values()))
        by_action: defaultdict[str, list[Moment]] = defaultdict(list)
        for situation, cases in self.cases.items():
            count = math.ceil(8 * len(cases) / total)
            # The middle half by length: an empty scene teaches nothing, and a crowded one is long.
            middle = sorted(cases, key=lambda moment: len(moment.step.scene))[
                len(cases) // 4 : -(len(cases) // 4) or None
            ]
            by_action[self.actions[situation]] += rng.sample(middle, min(count, len(middle)))
        ranked = [(rank, moment) for moments in by_action.values() for rank, moment in enumerate(moments)]
        return [moment for _, moment in sorted(ranked, key=lambda entry: entry[0])]


def with_examples(
    agent: Agent, prompts: Prompts, lessons: Mapping[str, Sequence[tuple[str, Step]]], rules: Sequence[Rule]
) -> Prompts:
    """Append each predictor's lessons, which are pairs of a mission and an ideal step, to its prompt.

    A predictor that acts on a summary gets the rules too, with its first lessons.
    """
    changed, predictors = {}, dict(agent.named_predictors())
    for name, pairs in lessons.items():
        calls = [agent.ideal_calls(mission, step)[name] for mission, step in pairs]
        if calls:
            kept = calls[:WITH_SCENE] if "scene" in calls[0] else calls
            texts = [agent.adapter().example(predictors[name].signature, call) for call in kept]
            heading = [] if HEADING in prompts[name] else [HEADING]
            if heading and len(rules) > 1 and {"summary", "action"} <= calls[0].keys():
                heading.insert(0, _write_rules(rules))
            if heading and "plan" in calls[0]:
                heading.insert(-1, FRESH_PLAN)
            changed[name] = "\n\n".join([prompts[name], *heading, *texts])
    return changed


def _write_rules(rules: Sequence[Rule]) -> str:
    lines = ["Rules from winning play, in order of priority:"]
    for number, (phrase, action) in enumerate(rules, 1):
        words = f'the word{"s" * (" " in phrase)} "{phrase}"'
        condition = (
            f"If the summary has {words}" if number == 1 else "Otherwise" + f', if it has "{phrase}"' * bool(phrase)
        )
        lines.append(f"{number}. {condition}: {action}.")
    return "\n".join(lines)
