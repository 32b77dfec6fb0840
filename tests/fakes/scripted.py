"""A scripted stand-in for a model, for benchmarks and tests. It plays BabyAI's `goto` as well as its prompts allow.

It knows a few lessons. Each takes effect when its sentence is in the prompt; as analyzer and mutator it offers them at
random among idle and harmful ones. Like a real model at temperature 0, its slips are a fixed function of the request.
"""

import json
import random
import re
from collections.abc import Callable
from typing import Any

import dspy
from dspy import lm15
from rapoa.external.lm.chat_server import Answer, completion

Script = Callable[[str, str, int | None], str]
KINDS = ("ball", "box", "key")
HELPFUL = {
    "descriptor": ["Admit when the target is unseen"],
    "actor": [f"Take the shortest way to a {kind}" for kind in KINDS],
}
HARMFUL, IDLE = "Trust your instinct", "Stay attentive"
HELPFUL_SHARE, HARMFUL_SHARE = 0.25, 0.3
MOVES = ("turn left", "turn right", "go forward")


def reply(system: str, question: str, seed: int | None = None, new_plans: bool = False) -> str:
    """With `new_plans`, the actor never repeats a plan word for word, so none of its requests repeats."""
    rng = random.Random(f"{system} {question} {seed}")
    if "Your output fields are:" in system:
        return _advise(system, question, rng)
    if "Request: Write the" in question:
        old = re.search(r"(?s)^Current instructions:\s(.*?)\n(Tried in vain|Cases):", question, re.MULTILINE)[1]
        return f"{old}\n" * ("new instructions." in question[-30:]) + _rule(
            re.search(r"(\S+) \(reads", question)[1], rng
        )
    if "NEW PROMPT:" in system:
        rule = _rule(_field(question, "Module").split()[0], rng)
        prompt = question.partition("<prompt>\n")[2].partition("\n</prompt>")[0]
        return f"SECTION: end\nCHANGE: {rule}\nPRINCIPLE: care\nCONFLICT: none\nNEW PROMPT: {prompt}\n{rule}"
    if "KIND:" in system:
        first, second, third = rng.choices(_field(question, "Editable modules").split(", "), k=3)
        return (
            f"PROBLEM: It wandered.\nKIND: failure\nMODULE: {first}\nSTEP: E1.S1\nCHANGE TYPE: add\nPLACE: end\n"
            f"SUGGESTION: Add a rule.\nSKIP REASON: none\nSECOND: {second} | E2.S1 | add | end | It erred. | Add.\n"
            f"THIRD: {third} | E3.S1 | add | end | It strayed. | Add a third."
        )
    if "<|ACTION|>" in system:
        return f"I look around.\n<|ACTION|>{_act(system, _describe(system, question, rng), rng)}<|END|>"
    if "ACTION:" not in system:
        return _describe(system, question, rng)
    plan = f"Press on, idea {rng.randrange(10**9)}." if new_plans else "Reach the target."
    # The wording of a plan must not act as dice that get the agent out of a loop.
    steady = random.Random(f"{system} {re.sub(r'idea [0-9]+', '', question)}")
    return f"PLAN: {plan}\nACTION: {_act(system, _field(question, 'Summary'), steady)}"


def _rule(module: str, rng: random.Random) -> str:
    draw = rng.random()
    rule = HARMFUL if draw > 1 - HARMFUL_SHARE else IDLE
    rule = rng.choice(HELPFUL.get(module, HELPFUL["actor"])) if draw < HELPFUL_SHARE else rule
    return f"{rule}, note {rng.randrange(10**6)}."  # no two edits are worded alike


def _advise(system: str, question: str, rng: random.Random) -> str:
    """The questions of DSPy's own optimizers get edits from the same stock."""
    old = re.search(r"<(?:current|basic)_instruction>(.*?)</", question, re.DOTALL)
    prompt = old[1].strip() if old else "Play the game well."
    values = {
        "module_advice": json.dumps({module: _rule(module, rng) for module in HELPFUL}),
        "proposed_prefix_for_output_field": "Reply:",
    }
    edited = f"{prompt}\n{_rule('descriptor' if 'the eyes' in prompt else 'actor', rng)}"
    names = re.findall(r"^\d+\. `(\w+)`", system.partition("Your output fields are:")[2], re.MULTILINE)
    return "\n".join(f"<{name}>{values.get(name, edited)}</{name}>" for name in names)


def _describe(system: str, question: str, rng: random.Random) -> str:
    target = " ".join(_field(question, "Mission").split()[-2:])
    seen = re.search(rf"a {target} (\d.*)", question)
    place = seen[1] if seen else "not in view"
    if _slips(system, HELPFUL["descriptor"][0], 0.02 if seen else 0.3, rng):
        place = f"{rng.randint(2, 3)} steps {rng.choice(['left', 'right', 'forward'])}"
    return f"The {target} is {place}."


def _act(system: str, summary: str, rng: random.Random) -> str:
    action = "go forward" if "forward" in summary else "turn right" if "right" in summary else "turn left"
    lesson = next((text for kind, text in zip(KINDS, HELPFUL["actor"], strict=True) if kind in summary), "\0")
    return rng.choice(MOVES) if _slips(system, lesson, 0.8, rng) else action


def _slips(system: str, lesson: str, rate: float, rng: random.Random) -> bool:
    return rng.random() < (0.02 if lesson in system else rate) + 0.15 * system.count(HARMFUL)


def _field(question: str, label: str) -> str:
    return question.rpartition(f"{label}:")[2].strip().partition("\n")[0]


def scripted_answer(body: dict[str, Any], script: Script = reply, whole: bool = False) -> Answer:
    """For a `ChatServer`."""
    system, *others = (message["content"] for message in body["messages"])
    text = script(system, "\n".join(others if whole else others[-1:]), body.get("seed"))
    return completion(text, tokens=(len(str(body["messages"])) // 4, len(text) // 4))


def scripted_lm(script: Script = reply, whole: bool = False) -> dspy.LM:
    return dspy.LM("scripted", model_type="chat", engine=Scripted(script, whole), cache=False, num_retries=0)


class Scripted:
    """A DSPy engine around any function of the system prompt, the last message (or `whole`, all) and the seed."""

    def __init__(self, script: Script, whole: bool = False) -> None:
        self.script, self.whole = script, whole

    def complete(self, request: lm15.Request) -> lm15.Response:
        system, shown = str(request.system or ""), request.messages if self.whole else request.messages[-1:]
        question = "\n".join(message.text or "" for message in shown)
        text = self.script(system, question, request.config.seed)
        usage = lm15.Usage(len(system + question) // 4, len(text) // 4)
        return lm15.Response(None, request.model, lm15.Message.assistant(text), "stop", usage)
