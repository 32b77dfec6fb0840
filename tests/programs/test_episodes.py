"""What the episode loop records, and that it plays to the end."""

import asyncio

import dspy
import pytest
from rapoa.envs import TextEnv, episodes, registry
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA, Agent, Step


class Stop(TextEnv):
    """The bus comes after 30 steps in which nothing changes."""

    actions, default_action, step_cap = ("leave", "wait"), "leave", 40

    def reset(self, *, seed=None, options=None):
        self.waited = 0
        return {"mission": "Get to town.", "text": "No bus."}, {"pose": "stop"}

    def step(self, action):
        self.waited += 1
        came = self.waited == 30 and action == "wait"
        return {"mission": "Get to town.", "text": "No bus."}, came, came or action == "leave", False, {"pose": "stop"}


class Quest(Stop):
    def step(self, action):
        self.actions = ("leave",)
        return {"mission": "Go home.", "text": "It rains."}, 0, False, False, {"carrying": "a", "facts": {"hour": "9"}}


@pytest.fixture(autouse=True)
def games(monkeypatch):
    monkeypatch.setattr(registry, "imported", lambda path: globals()[path.partition(":")[2]])


def test_an_edit_that_waits_is_found_and_its_waiting_costs_no_calls(model):
    requests = model(lambda system, *_: f"PLAN: Go on.\nACTION: {'wait' if 'Be patient' in system else 'leave'}")

    def proposer(prompts, evidence, lineage):
        yield {"actor": prompts["actor"] + "\nBe patient."}

    best = RAPOA(episode_return, proposer=proposer, max_episodes=120, cycles=1).compile(
        SPA(), trainset=episodes("here:Stop", range(60))
    )
    assert len(requests) < 30 and best(env="here:Stop", seed=99).reward == 1


def test_a_step_holds_the_facts_and_whatever_has_changed(model):
    requests = model(lambda *_: "PLAN: Go on.\nACTION: leave")
    first, second = SPA(max_steps=2)(env="here:Quest", seed=0).trajectory.steps
    assert (first.facts, first.mission, first.offered) == ({"pose": "stop"}, "", ())
    assert (second.facts, second.mission, second.offered) == ({"carrying": "a", "hour": "9"}, "Go home.", ("leave",))
    assert "Carrying: nothing" in requests[1][1] and "Carrying: a\n" in requests[3][1]


def test_an_agent_plays_under_acall(model):
    model(lambda *_: "PLAN: Go on.\nACTION: wait")
    assert asyncio.run(SPA().acall(env="here:Stop", seed=0)).reward == 1


def test_a_step_that_an_earlier_release_stored_keeps_its_facts():
    step = Step.model_validate({"scene": "s", "action": "a", "carrying": "", "pose": "(4, 6) facing west"})
    assert step.facts == {"pose": "(4, 6) facing west"} and Step(**step.model_dump()) == step


def test_a_typed_output_that_does_not_parse_plays_the_default_action(model):
    class Counting(Agent):
        def __init__(self):
            super().__init__()
            self.count = dspy.Predict("scene -> buses: int")

        def decide(self, mission, seen, past):
            return {"action": "wait" if self.count(scene=seen.scene).buses else "leave"}

    model(lambda *_: "several")
    (step,) = Counting()(env="here:Stop", seed=0).trajectory.steps
    assert (step.action, step.parse_failed) == ("leave", True)
