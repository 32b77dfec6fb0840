import json
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from rapoa.envs import episodes, make
from rapoa.metrics import episode_return
from rapoa.programs import SPA, RobustCoT, RunStopped, load_agent

GOTO = "babyai/goto"


def acting(*replies):
    """An actor that gives these replies and then repeats the last."""
    replies = list(replies)
    return lambda system, *_: (replies.pop(0) if replies[1:] else replies[0]) if "ACTION" in system else "Seen."


def test_an_episode_pays_what_the_environment_pays(model):
    game, moves, reward = make(GOTO), [], 0
    game.reset(seed=3)
    while not reward:
        moves.append(game.solver_action())
        reward = game.step(moves[-1])[1]
    model(acting(*(f"PLAN: Step {n}.\nACTION: {move}" for n, move in enumerate(moves))))
    result = SPA()(env=GOTO, seed=3)
    assert (result.reward, result.trajectory.ending) == (reward, "terminated")
    assert [step.action for step in result.trajectory.steps] == moves


def test_each_module_sees_only_its_own_inputs(model):
    requests = model(acting("PLAN: Spin.\nACTION: turn left", "PLAN: No changes.\nACTION: turn right"))
    steps = SPA(max_steps=3)(env=GOTO, seed=3).trajectory.steps
    assert steps[0].scene in requests[0][1]
    assert not any("Spin" in question for system, question, _ in requests if "ACTION" not in system)
    last = requests[-1][1]
    assert "Current plan: Spin." in last and "Previous action: turn right" in last and steps[2].scene not in last
    assert len({system for system, _, _ in requests}) == 2


@pytest.mark.parametrize(
    ("text", "action", "failed"),
    [
        ("PLAN: x\nACTION: Turn Left.", "turn left", False),
        ("**Plan:** x\r\n**Action:** `pick_up`", "pick up", False),
        ("<think>ACTION: drop</think>PLAN: x\nACTION: toggle", "toggle", False),
        ("<think>ACTION: drop", "go forward", True),
        ("PLAN: turn left\nACTION: dance", "go forward", True),
        ("I would turn left.", "go forward", True),
        ("", "go forward", True),
    ],
)
def test_a_malformed_reply_is_the_default_action_and_costs_no_second_call(model, text, action, failed):
    requests = model(acting(text))
    (step,) = SPA(max_steps=1)(env=GOTO, seed=3).trajectory.steps
    assert (step.action, step.parse_failed, len(requests)) == (action, failed, 2)


@pytest.mark.parametrize(
    ("agent", "messages"),
    [(SPA(), 1), (SPA(history=2), 5), (RobustCoT(history=1), 1), (RobustCoT(history=3), 5), (RobustCoT(), 11)],
)
def test_the_history_window(serve, agent, messages):
    from rapoa.external import connect

    server, agent = serve(), agent.deepcopy()
    agent.max_steps = 6
    with dspy.context(lm=connect(api_base=server.url)):
        assert len(agent(env="babyai/putnext", seed=3).trajectory.steps) == 6
    assert len(server.bodies[-1]["messages"]) == 1 + messages


def test_robust_cot_acts_only_between_the_markers(model):
    model(acting("Maybe drop. <|ACTION|>turn left<|END|>", "<|ACTION|>turn right"))
    first, second = RobustCoT(max_steps=2)(env=GOTO, seed=3).trajectory.steps
    assert (first.plan, first.action, second.parse_failed) == ("Maybe drop.", "turn left", True)


def test_dspy_evaluate_scores_episodes(model):
    model()
    agent, devset = SPA(max_steps=12), episodes(GOTO, range(500, 512))
    score = dspy.Evaluate(devset=devset, metric=episode_return, num_threads=4)(agent).score
    assert score == pytest.approx(100 * sum(agent(**each.inputs()).reward for each in devset) / 12, abs=0.01)
    assert score > 0


def test_an_outage_under_dspy_evaluate_is_no_score(model):
    def down(*_):
        raise lm15.ServerError("down")

    model(down)
    with pytest.raises(RunStopped):
        dspy.Evaluate(devset=episodes(GOTO, range(4)), metric=episode_return, num_threads=2)(SPA())


def test_save_and_load_keep_prompts_and_options_but_no_server():
    agent = SPA("guided", history=3, max_steps=9)
    agent.actor.lm = dspy.LM("openai/x", api_base="http://127.0.0.1:9/v1", extra_headers={"A": "secret-header"})
    agent.save("agent.json")
    assert "secret-header" not in Path("agent.json").read_text() and "127.0" not in Path("agent.json").read_text()
    other = SPA()
    other.load("agent.json")
    for loaded in (other, load_agent("agent.json")):
        assert (loaded.window, loaded.max_steps, loaded.actor.lm) == (3, 9, None)
        assert loaded.actor.signature.instructions == agent.actor.signature.instructions


def test_a_program_from_a_newer_release_or_another_agent_is_refused():
    RobustCoT().save("agent.json")
    with pytest.raises(ValueError, match="robust-cot"):
        SPA().load("agent.json")
    state = json.loads(Path("agent.json").read_text())
    state["rapoa"]["format"] = 3
    Path("agent.json").write_text(json.dumps(state))
    with pytest.raises(ValueError, match="newer release"):
        load_agent("agent.json")
