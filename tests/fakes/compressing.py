"""Scripted stand-ins for a model in ACON's tests."""

import re

from tests.benchmarks import forgetting


def steady(system, conversation, seed):
    """Its questions are idle, and each of its rewrites has the lesson."""
    if "NEW GUIDELINE:" in system:
        lesson = forgetting.BRIEF if "shorter" in conversation else forgetting.QUOTE
        return re.sub(r"(?<=\. )[\w ]+(?=, note \d+\.$)", lesson, forgetting.reply(system, conversation, seed))
    return "What now?" if "Write the request" in system else forgetting.reply(system, conversation, seed)


def imitating(system, conversation, seed):
    """Plays the gates. As compressor it ignores every guideline, and copies the notes only if it has been shown how."""
    if "You shorten" in system:
        notes = re.findall(r'Chalk[^"]+"[^"]+"\.', conversation.rpartition("Task: ")[2])
        return "\n".join(notes) if notes and conversation.count("Task: ") > 1 else "The agent walked on."
    if "Reply in exactly" in system or "Write the request" in system:
        return forgetting.reply(system, conversation, seed)
    gates = re.findall(r"The (\w+) gate bars", conversation)
    known = gates and re.search(rf"{gates[-1]} gate opens to (\w+)", conversation)
    return f"say {known[1]}" if known else "walk on"
