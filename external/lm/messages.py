"""A request's messages for the models that we run ourselves, which call tools in text."""

import json
from typing import Any

from dspy import lm15
from dspy.adapters.base import Prompt, prompt_to_openai_messages


def chat_messages(request: lm15.Request) -> list[dict[str, Any]]:
    """Earlier calls of tools are written as DSPy asks for the next, since a small model copies what it sees."""
    messages: list[dict[str, Any]] = []
    for message in prompt_to_openai_messages(Prompt(system=request.system, messages=request.messages)):
        if calls := [call["function"] for call in message.get("tool_calls", ())]:
            made = json.dumps({"tool_calls": [{"name": c["name"], "args": json.loads(c["arguments"])} for c in calls]})
            text = f"{message['content'] or ''}\n\n<tool_calls>\n{made}\n</tool_calls>".lstrip()
            message = {"role": "assistant", "content": text}
        elif message["role"] == "tool":
            message = {"role": "user", "content": f"<tool_result>\n{message['content']}\n</tool_result>"}
        messages.append(message)
    return messages
