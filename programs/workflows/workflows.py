"""The nine workflows. Each but the first gives notes, which an answerer without tools then reads."""

import re
from collections.abc import Callable

from .configuration import Configuration
from .steps import Attempt

Notes = dict[str, str]
VOTES, VOTE_TEMPERATURE = 3, 0.7
ROUNDS = 3  # of drafting, and of the autonomous agent


def answer(attempt: Attempt) -> str:
    chosen = attempt.configuration
    notes = BEFORE[chosen.name](attempt, chosen) if chosen.name != "direct" else None
    return attempt.step("answerer", 0 if notes else chosen.tools, chosen.tokens("answer_budget"), notes)


def _reason(attempt: Attempt, c: Configuration) -> Notes:
    return {"Reasoning": attempt.step("reasoner", c.tools, c.tokens("budget"))}


def _verify(attempt: Attempt, c: Configuration) -> Notes:
    notes = _reason(attempt, c)
    return notes | {"Critique": attempt.step("verifier", c.second_tools, c.tokens("second_budget"), notes)}


def _routing(attempt: Attempt, c: Configuration) -> Notes:
    labels = re.findall(
        r"(?i)\b(simple|complex|multi.?step)\b", attempt.step("router", c.tools, c.tokens("budget") // 3)
    )
    label = "multi-step" if labels and labels[-1][0] in "mM" else labels[-1].lower() if labels else "complex"
    second = label == "multi-step" and c.second_tools
    tools, tokens = (c.second_tools, c.tokens("second_budget")) if second else (c.tools, c.tokens("budget") // 2)
    return {"Reasoning": attempt.step("reasoner", tools, tokens, {"Kind of question": label})}


def _sectioning(attempt: Attempt, c: Configuration) -> Notes:
    tokens, notes = c.tokens("budget") // 3, {}
    subtasks = _subtasks(attempt.step("splitter", c.tools, tokens))
    for number, (subtask, tools) in enumerate(zip(subtasks, (c.second_tools or c.tools, c.tools), strict=True), 1):
        notes[f"Part {number} ({subtask})"] = attempt.step("reasoner", tools, tokens, {"Do only this part": subtask})
    return notes


def _voting(attempt: Attempt, c: Configuration) -> Notes:
    tokens = c.tokens("answer_budget") // VOTES
    votes = {f"Vote {n + 1}": attempt.step("answerer", c.tools, tokens, None, VOTE_TEMPERATURE) for n in range(VOTES)}
    return votes | {"Your job": "Give the answer that most votes agree on."}


def _orchestrator(attempt: Attempt, c: Configuration) -> Notes:
    tokens, notes = c.tokens("budget") // 3, {}
    for number, subtask in enumerate(_subtasks(attempt.step("planner", c.tools, tokens)), 1):
        work = attempt.step("reasoner", c.second_tools or c.tools, tokens, notes | {"Do only this step": subtask})
        notes[f"Step {number} ({subtask})"] = work
    return notes


def _evaluator(attempt: Attempt, c: Configuration) -> Notes:
    notes, draft = {}, ""
    for turn in range(1, ROUNDS + 1):
        draft = attempt.step("reasoner", c.tools, c.tokens("budget") // 3, notes)
        critique = attempt.step("verifier", c.second_tools, c.tokens("second_budget") // 3, {"Reasoning": draft})
        verdicts = re.findall(r"(?i)\bverdict\W*(\w+)", critique)
        if turn > 1 and verdicts and verdicts[-1].lower() in ("accept", "accepted"):
            break
        notes = {"Your last draft": draft, "Its critique, to answer in a new draft": critique}
    return {"Reasoning": draft}


def _autonomous(attempt: Attempt, c: Configuration) -> Notes:
    notes: Notes = {}
    for turn in range(ROUNDS):
        tools = (c.second_tools or c.tools) if turn else c.tools
        notes[f"Thought {turn + 1}"] = attempt.step("reasoner", tools, c.tokens("budget") // 5, notes)
    return notes


def _subtasks(reply: str) -> tuple[str, str]:
    """Where a reply has no two numbered lines, the workers still get different parts."""
    found = dict(re.findall(r"(?im)^\W*(?:subtask|step|part)?\s*([12])\W+(\S.*)$", reply)[::-1])
    return found.get("1", "Work out the facts that the question needs."), found.get("2", "Work out the answer itself.")


BEFORE: dict[str, Callable[[Attempt, Configuration], Notes]] = {
    "reason": _reason,
    "verify": _verify,
    "routing": _routing,
    "sectioning": _sectioning,
    "voting": _voting,
    "orchestrator": _orchestrator,
    "evaluator": _evaluator,
    "autonomous": _autonomous,
}
