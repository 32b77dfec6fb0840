import json
import random
import re
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from rapoa.metrics import context_figures
from rapoa.programs import SPA, CodeAgent, Outage, RobustCoT, compressed, load_agent
from rapoa.programs.compression.exchanges import conversations
from rapoa.programs.runtime.tokens import METRICS, count

from tests.fakes.scripted import scripted_lm

ENV = "vault/default?rooms=7"


def play(kind, compressor=None, agent=None, **settings):
    """The rooms in each of the agent's questions, its last question, the compressor's questions, and the episode."""
    asked, compressing = [], []

    def script(system, conversation, seed):
        if "You shorten" not in system:
            asked.append(conversation)
            return "Same.\n```python\nwalk on\n```"
        compressing.append(conversation)
        return (
            compressor()
            if compressor
            else f"Hm.\n# History Summary\nS{len(compressing)}\n"
            if "Previous" in conversation
            else "Hm.\n## Refined Observation\nshort"
        )

    with dspy.context(lm=scripted_lm(script, whole=True)):
        trajectory = compressed(agent or CodeAgent(), kind, **settings)(env=ENV, seed=1).trajectory
    return [rooms(text) for text in asked], asked[-1], compressing, trajectory


def rooms(text):
    return [int(number) for number in re.findall(r"Room (\d)", text)]


def test_a_summary_replaces_all_but_the_last_turn_and_the_compressor_gets_only_the_latest():
    seen, last, compressing, _ = play("history", history_threshold=-1)
    assert seen[:5] == [[1], [1, 2], [3], [4], [5]] and list(map(rooms, compressing[:3])) == [[1, 2], [3], [4]]
    assert "<HISTORY_SUMMARY>\nS6\n</HISTORY_SUMMARY>" in last and "S5" not in last and "Hm." not in last
    assert "S2" in compressing[2] and "S1" not in compressing[2]
    last = play("history", history_threshold=-1, rule="accumulate")[1]
    assert re.findall(r"S\d", last) == [f"S{n}" for n in range(1, 7)]


def test_the_trigger_is_strictly_above_the_threshold():
    old = play("history", history_threshold=-1)[2][0].partition("History:\n")[2].rpartition("\n\nBegin")[0]
    assert play("history", history_threshold=count(old))[0][2] == [1, 2, 3]
    assert play("history", history_threshold=count(old) - 1)[0][2] == [3]


def test_no_turn_is_lost_or_shown_twice_under_any_settings():
    rng = random.Random(0)
    for _ in range(25):
        settings = {
            "history_threshold": rng.choice([-1, 90, 200]),
            "preserved": rng.randint(0, 4),
            "interval": rng.randint(-1, 5),
        }
        seen, _, compressing, _ = play("history", **settings)
        assert [room for text in compressing for room in rooms(text)] + seen[-1] == list(range(1, 8))


def test_fifo_and_observation_compression():
    assert play("fifo", turns=2)[0][5] == [1, 5, 6]
    seen, last, compressing, trajectory = play("observation", observation_threshold=30)
    assert seen[-1] == [1] and last.count("short") == 6 and "pull one" in last and rooms(compressing[2]) == [1, 4]
    assert "Room 4" in trajectory.steps[3].scene


def test_retrieval_keeps_the_nearest_turns_in_order(monkeypatch):
    import numpy as np

    monkeypatch.setattr(
        "rapoa.programs.runtime.encoders.embed", lambda text, _: np.eye(2)[(rooms(text) or [0])[-1] % 2]
    )
    assert play("retrieval", turns=3)[0][6] == [1, 3, 5, 7]


def test_an_empty_summary_leaves_the_history_and_an_outage_stops_the_run():
    assert play("history", lambda: "# History Summary\n", history_threshold=-1)[0][-1] == list(range(1, 8))

    def down():
        raise lm15.ServerError("down")

    with pytest.raises(Outage):
        play("history", down, history_threshold=-1)


def test_token_figures_count_what_was_sent_without_the_system_prompt():
    trajectory = play("history", history_threshold=150)[3]
    calls = [list(messages) for _, call, messages in conversations(trajectory.steps) if call.by_agent]
    read = [sum(count(text, METRICS) for _, text in messages[1:-1]) for messages in calls]
    written = count(calls[0][-1][1], METRICS)
    figures = context_figures(trajectory)
    assert (figures["steps"], figures["peak_tokens"]) == (8, max(read)) and figures["compressor_tokens"] > 0
    assert figures["dependency"] == sum((each + 2 * written) * written / 2 for each in read)
    assert figures["peak_tokens"] < context_figures(play("none")[3])["peak_tokens"]


def test_an_overflow_ends_a_compressed_agents_episode(model):
    def script(system, question, seed):
        if "Room 3" in question:
            raise lm15.ContextLengthError("too long")
        return "<|ACTION|>walk on<|END|>"

    model(script)
    assert compressed(RobustCoT(), "none")(env=ENV, seed=1).trajectory.ending == "overflow"


def test_guidelines_need_their_slots_and_are_saved_with_the_settings():
    with pytest.raises(ValueError, match=r"lacks the slot \{\{ history \}\}"):
        compressed(RobustCoT(), guidelines={"history_compressor": "Sum up {{task}} {{ prev_summary }}."})
    with pytest.raises(ValueError, match="keeps no history"):
        compressed(SPA(), "fifo")
    text = "Sum up {{task}} {{ prev_summary }} {{ history }}."
    compressed(SPA(history=9), "both", {"history_compressor": text}, preserved=3).save("agent.json")
    loaded = load_agent("agent.json")
    assert (loaded.compression.preserved, loaded.history_compressor.signature.instructions) == (3, text)
    assert json.loads(Path("agent.json").read_text())["rapoa"]["format"] == 2
