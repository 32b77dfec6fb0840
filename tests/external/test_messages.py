import json

from dspy import lm15
from rapoa.external.lm.messages import chat_messages


def test_earlier_calls_of_tools_and_their_results_become_text():
    call = {"id": "1", "type": "function", "function": {"name": "price", "arguments": '{"item": "fan"}'}}
    messages = [
        {"role": "user", "content": "One fan."},
        {"role": "assistant", "content": "I need its price.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "15"},
    ]
    asked, called, told = chat_messages(lm15.request_from_openai_chat({"model": "any", "messages": messages}))
    thought, _, calls = called["content"].removesuffix("</tool_calls>").partition("<tool_calls>")
    assert asked == messages[0] and thought.strip() == "I need its price." and "tool_calls" not in called
    assert json.loads(calls) == {"tool_calls": [{"name": "price", "args": {"item": "fan"}}]}
    assert told["role"] == "user" and "15" in told["content"]
