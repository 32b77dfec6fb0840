"""The race's proposer: narrow questions about single mistakes, small patches, and a replay before any episode."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from ...envs import TextEnv
from ...envs.registry import constants
from ...programs import Agent
from ...programs.runtime.adapter import Sentence
from ...programs.runtime.instructions import Prompts
from ..core.asking import Role, evidence_chars
from ..core.candidates import Candidate, Proposal
from ..core.rollout import Rollout
from ..core.rollouts import Rollouts
from ..core.transcripts import clip, write_episode, write_step
from .edits import pieces
from .evidence import Evidence
from .hindsight import Moment, moments, winning_moments
from .settings import Settings
from .worked_examples import HEADING, Playbook, with_examples

QUESTIONS = 3  # in a cycle
EXAMPLES_EVERY = 4  # cycles
EXAMPLES_TRIES = 3  # sets of examples that may fail before no more are offered
SEARCHED_SEEDS = 300
REPLAYED = 3  # steps for a rule
LONGEST_RULE = 400  # characters


class Diagnose(dspy.Signature):
    world_rules: str | None = dspy.InputField()
    modules: str = dspy.InputField()
    good_episode: str | None = dspy.InputField()
    bad_episode: str = dspy.InputField()
    moment: str | None = dspy.InputField()
    mistake: str = Sentence("one sentence")
    module: str = dspy.OutputField(desc="its name")


class Patch(dspy.Signature):
    world_rules: str | None = dspy.InputField()
    prompt: str = dspy.InputField()
    module: str = dspy.InputField()
    tried_before: str | None = dspy.InputField()
    moment: str = dspy.InputField()
    mistake: str = dspy.InputField()
    rule: str = Sentence("one short sentence: If ..., then ...")
    replaces: str = Sentence('a sentence of the prompt that contradicts the rule, copied exactly, or "none"')


class Coach:
    def __init__(self, rollouts: Rollouts, settings: Settings, lms: Mapping[str, dspy.BaseLM | None]) -> None:
        self.rollouts = rollouts
        self.analyzer = Role("analyzer", Diagnose, "diagnoser", lms["analyzer"], settings.analyzer_tokens)
        self.mutator = Role("mutator", Patch, "patcher", lms["mutator"], settings.mutator_tokens)
        self.chars = evidence_chars(settings, lms["analyzer"])
        self._playbook: Playbook | None = None
        self._searching = threading.Lock()

    def __call__(self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate]) -> Iterator[Proposal]:
        ranked = sorted(evidence.episodes, key=lambda rollout: rollout.score)
        good = ranked[-1] if ranked[-1].score > ranked[0].score else None
        bad = [rollout for rollout in ranked if not good or rollout.score < good.score][
            : max(QUESTIONS, len(ranked) // 2)
        ]
        works: list[Callable[[], Proposal | None]] = [
            functools.partial(self.patch, prompts, evidence, lineage, good, rollout)
            for rollout in evidence.rng.sample(bad, min(QUESTIONS, len(bad)))
        ]
        game = game_of(evidence)
        if game and game.searchable and _time_to_teach(evidence.cycle, lineage):
            works = [functools.partial(self.teach, prompts, evidence, game), *works[: QUESTIONS - 1]]
        return (proposal for proposal in self.rollouts.gather(works) if proposal is not None)

    def patch(
        self, prompts: Prompts, evidence: Evidence, lineage: Sequence[Candidate], good: Rollout | None, bad: Rollout
    ) -> Proposal:
        """One rule for one mistake."""
        game, world = game_of(evidence), evidence.rules
        mistakes = [moment for moment in moments(bad.trajectory) if moment.is_mistake] if bad.trajectory else []
        mistakes = sorted(mistakes, key=lambda moment: -moment.repeats)[:REPLAYED]
        moment = _write_moment(mistakes[0]) if mistakes else None
        signatures = {name: predictor.signature for name, predictor in self.rollouts.program.named_predictors()}

        def episode(rollout: Rollout, label: str, share: float) -> str:
            return write_episode(rollout, label, max(100, int(self.chars * share)), fold=True)

        diagnosis = self.analyzer(
            inputs=lambda share: {
                "world_rules": world,
                "modules": "\n".join(_write_module(name, signatures[name]) for name in evidence.modules),
                "good_episode": good and episode(good, "E1", share / 3),
                "bad_episode": episode(bad, "E2", share * 2 / 3),
                "moment": moment,
            },
            choices={"module": evidence.modules},
        )
        module = diagnosis.module if len(evidence.modules) > 1 else evidence.modules[0]
        if module not in evidence.modules or not diagnosis.mistake:
            return Proposal({}, {"kind": "failure"}, "The analyzer's reply named no mistake or no module.")

        tried = [each.notes["change"] for each in lineage if each.notes.get("module") == module and each.statistics]
        patch = self.mutator(
            inputs=lambda share: {
                "world_rules": world,
                "prompt": prompts[module].partition(HEADING)[0].strip(),
                "module": _write_module(module, signatures[module]),
                "tried_before": "\n".join(f"- {rule}" for rule in tried[-5:]) or None,
                "moment": moment or episode(bad, "E2", share),
                "mistake": diagnosis.mistake,
            }
        )
        rule = patch.rule.strip('"')
        if game and game.things and bad.trajectory and len(named := game.things.findall(bad.trajectory.mission)) == 1:
            rule = rule.replace(named[0], "target")
        notes = {
            "kind": "failure",
            "module": module,
            "problem": diagnosis.mistake,
            "change": rule,
            "moment": moment or "",
        }
        proposal = Proposal({module: _patched(prompts[module], rule, patch.replaces.strip('"'))}, notes)
        if not rule or len(rule) > LONGEST_RULE:
            proposal.flaw = "The mutator's reply held no short rule."
        elif game and game.things and game.things.search(rule):
            proposal.flaw = "It names an object of one episode."
        elif rule.lower() in prompts[module].lower():
            proposal.flaw = "The prompt has it already."
        elif rule not in tried and not self._changes_anything(prompts, proposal, game, mistakes, bad):
            proposal.flaw = "Replayed with it, the diagnosed steps went no better."
        return proposal

    def teach(self, prompts: Prompts, evidence: Evidence, game: TextEnv) -> Proposal | None:
        """Worked examples: first one for each situation, later those in which the agent still goes wrong."""
        if game.things is None or not isinstance(self.rollouts.program, Agent):
            return None
        with self._searching:
            self._playbook = self._playbook or Playbook(
                winning_moments(evidence.trainset[:SEARCHED_SEEDS]), game.things
            )
        book, agent = self._playbook, self.rollouts.variant(prompts)
        played = [moment for each in evidence.episodes if each.trajectory for moment in moments(each.trajectory)]
        known = [moment for moment in played if book.situation(moment) in book.actions]
        wrong = [moment for moment in known if moment.step.action != book.ideal(moment).action]
        if not wrong or not agent.ideal_calls("", wrong[0].step):
            return None
        wrong = evidence.rng.sample(wrong, len(wrong))

        lessons = {}
        for name in (name for name in evidence.modules if name in agent.ideal_calls("", wrong[0].step)):
            chosen = book.draw(evidence.rng)
            if HEADING in prompts[name]:
                misread = [moment for moment in wrong if moment.step.summary not in ("", book.ideal(moment).summary)]
                acts = "action" in agent.ideal_calls("", wrong[0].step)[name]
                chosen = ([moment for moment in wrong if moment not in misread] if acts else misread)[:3]
            lessons[name] = [(moment.mission, book.ideal(moment)) for moment in chosen]
        notes = {"kind": "examples", "change": "Worked examples, from searching the training seeds for wins."}
        proposal = Proposal(with_examples(agent, prompts, lessons, book.rules()), notes)
        rehearsed = wrong[-2 * REPLAYED :]
        actions = self._replay(prompts | proposal, game, rehearsed)
        if actions == [moment.step.action for moment in rehearsed]:  # a few steps are too few to ask for more
            proposal.flaw = "Replayed with it, the diagnosed steps did not change."
        return proposal

    def _changes_anything(
        self, prompts: Prompts, proposal: Proposal, game: TextEnv | None, mistakes: Sequence[Moment], bad: Rollout
    ) -> bool:
        """Whether a diagnosed step goes otherwise under the proposal and, where a win is known, towards it."""
        if game and mistakes and isinstance(self.rollouts.program, Agent):
            before, after = (self._replay(each, game, mistakes) for each in (prompts, prompts | proposal))
            return any(
                new != old and (new in moment.winning or not moment.winning)
                for old, new, moment in zip(before, after, mistakes, strict=True)
            )
        predictors = dict(self.rollouts.variant(prompts | proposal).named_predictors())
        calls = [call for call in bad.trace if call.predictor in proposal][:REPLAYED]
        try:
            return not calls or any(
                predictors[call.predictor](**call.inputs).toDict() != call.outputs for call in calls
            )
        except AdapterParseError:
            return False

    def _replay(self, prompts: Prompts, game: TextEnv, steps: Sequence[Moment]) -> list[str]:
        agent = self.rollouts.variant(prompts)
        works = [functools.partial(agent.act, game, moment.mission, moment.step, moment.past) for moment in steps]
        return [step.action for step in self.rollouts.gather(works)]


def game_of(evidence: Evidence) -> TextEnv | None:
    """An instance of the environment to read constants from, if the program is an agent."""
    trajectory = evidence.played[0].trajectory
    return constants(trajectory.env) if trajectory else None


def _time_to_teach(cycle: int, lineage: Sequence[Candidate]) -> bool:
    """In the first cycle, and now and then once the examples offered so far have been judged."""
    verdicts = [each.verdict for each in lineage if each.notes.get("kind") == "examples"]
    settled = bool(lineage) and "open" not in verdicts and len(verdicts) - verdicts.count("accepted") < EXAMPLES_TRIES
    return cycle == 1 or (cycle % EXAMPLES_EVERY == 1 and settled)


def _patched(prompt: str, rule: str, replaces: str) -> str:
    """The rule takes the place of the sentence that it contradicts, or else goes last before any examples."""
    rules, heading, examples = prompt.partition(f"\n\n{HEADING}")
    old = [piece.strip() for piece in pieces(rules)][1:]  # the first sentence gives the module its role
    rules = rules.replace(replaces, rule, 1) if replaces and replaces in old else f"{rules}\n{rule}"
    return rules + heading + examples


def _write_module(name: str, signature: Any) -> str:
    inputs = [each for each, field in signature.input_fields.items() if field.annotation is not dspy.History]
    return f"{name} (reads {', '.join(inputs)}; writes {', '.join(signature.output_fields)})"


def _write_moment(moment: Moment) -> str:
    lines = [f'mission "{moment.mission}", {clip(write_step(moment.step), 4000)}']
    if moment.repeats > 1:
        lines.append(f"The agent was stuck, and came back to this {moment.repeats} times.")
    if moment.winning:
        lines.append(f"The shortest win from here begins with: {' or '.join(moment.winning)}.")
    return "\n".join(lines)
