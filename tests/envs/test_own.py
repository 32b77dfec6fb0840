"""Environments and agents as users write them."""

import itertools
import json
import random
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from rapoa.envs import check_env, episodes
from rapoa.external import track
from rapoa.external.lm.chat_server import completion
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA, evaluate
from rapoa.optimizers.core.transcripts import write_episode
from rapoa.programs import SPA, RobustCoT
from rapoa.programs.records import WHOLE, telling

from tests.fakes.scripted import reply, scripted_answer

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
NUMBERS = itertools.count()
WALK = """
import random
class Walk:
    actions, step_cap = ("left", "right"), 6
    def reset(self, seed):
        self.at = 0
        return "start", {}
    def step(self, action):
        self.at += 1
        return f"at {self.at}", 0.0, False, False, {}
"""


@pytest.fixture
def own(monkeypatch):
    """Writes a module with the class `Game(Walk)`, and gives its name."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(body):
        module = f"game{next(NUMBERS)}"
        Path(f"{module}.py").write_text(f"{WALK}class Game(Walk):\n    {body}\n")
        return f"{module}:Game"

    return write


def test_the_example_is_optimized_saved_and_replayed(rapoa, serve, own):
    shutil.copy(EXAMPLES / "guessing.py", "guessing.py")

    def answer(body):
        system = body["messages"][0]["content"]
        return scripted_answer(body) if "Reply in exactly" in system else completion(str(len(str(body)) % 20 + 1))

    shared = ("--env", "guessing:Guess", "--api-base", serve(answer).url, "--seeds", "1-3", "--json")
    agent = ("--agent", "guessing:Guesser")
    code, result, _ = rapoa(
        "optimize", *shared, *agent, "--protocol", "paper", "--cycles", 1, "--set", "threshold=-inf"
    )
    assert code == 0 and result["accepted"] and result["solver"] is None and {"narrow", "choose"} < set(result["roles"])
    code, _, errors = rapoa("evaluate", *shared, "--program", result["program"])
    assert code == 2 and "--agent" in errors
    code, again, _ = rapoa("evaluate", *shared, *agent, "--program", result["program"], "--gif", "gifs")
    assert again["episodes"] == result["after"]["episodes"] and Image.open("gifs/seed-1.gif").n_frames > 1


@pytest.mark.parametrize("scale", [1e-1, 1e6])
def test_dense_negative_rewards_of_any_size_are_optimized_in_a_game_that_never_repeats(model, own, scale):
    env = own(
        "def step(self, action): "
        f"return str(random.random()), -{scale} * (3 + (action == 'left') + random.random() / 9), False, False, {{}}"
    )
    model(lambda system, *_: f"<|ACTION|>{'right' if 'Keep right' in system else 'left'}<|END|>")

    def proposer(prompts, evidence, lineage):
        yield from ({"player": f"{prompts['player']}\n{line}"} for line in ("Keep right.", "Be calm."))

    result = RAPOA(episode_return, proposer=proposer, cycles=1, max_episodes=80).compile(
        RobustCoT(), trainset=episodes(env, range(40))
    )
    text = result.player.signature.instructions
    assert "Keep right" in text and "Be calm" not in text and "left, right" in text and "grid" not in text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def step(self, action): return 1 / 0", "ZeroDivisionError"),
        ("def step(self, action): return 'a', float('nan'), False, False, {}", "nan"),
        ("def step(self, action): return 'a', 0, False, {}", "truncated"),
        ("def reset(self, seed): return [1], {}", "observation"),
    ],
)
def test_a_broken_environment_is_reported_and_never_scored(rapoa, serve, own, body, message):
    env = own(body)
    code, output, errors = rapoa("evaluate", "--env", env, "--api-base", serve().url, "--json")
    assert (code, output) == (3, "") and message in errors and env in errors and "Traceback" not in errors
    code, _, errors = rapoa("check", "--env", env, "--api-base", serve().url)
    assert code == 2 and message in errors


def test_the_checker_finds_shared_state(own):
    body = "seen = []\n    def reset(self, seed): self.seen.clear(); return 'a', {}\n"
    body += "    def step(self, action): self.seen.append(1); return str(self.seen), 0, False, False, {}"
    with pytest.raises(ValueError, match="disturb"):
        check_env(own(body))


def test_free_text_own_prompts_and_a_finite_set_of_episodes(rapoa, serve, own):
    env = own(
        "actions, size, step_cap, prompts = (), 8, 1, {'actor': 'You whistle a tune, and then you speak your mind.'}"
    )
    server = serve(lambda body: completion("PLAN: none\nACTION: done"))
    code, result, _ = rapoa("optimize", "--env", env, "--api-base", server.url, "--cycles", 0, "--json")
    assert code == 0 and [each["seed"] for each in result["before"]["episodes"]] == [6, 7] and result["random"] is None
    assert any(body["messages"][0]["content"].startswith("You whistle") for body in server.bodies)
    assert rapoa("evaluate", "--env", env, "--api-base", server.url, "--seeds", "7-8")[0] == 2


def test_a_long_episode_keeps_its_telling_steps_and_little_else(model, own, logged):
    env = own(
        "step_cap = 2000\n    def step(self, action):\n        self.at += 1\n"
        "        return f'scene {self.at} ' + 'filler ' * 40, 5.0 if self.at == 1234 else -0.01, False, False, {}"
    )
    model(lambda *_: "<|ACTION|>left<|END|>")
    with track("run"):
        (rollout,) = evaluate(RobustCoT(history=1), episodes(env, [0]), episode_return).rollouts
    steps = rollout.trajectory.steps
    assert (len(steps), sum(not step.omitted for step in steps)) == (2000, WHOLE)
    assert rollout.trajectory.total_reward == pytest.approx(rollout.score) == pytest.approx(5 - 19.99)
    text = write_episode(rollout, "E1", 4000)
    assert len(text) < 4200 and all(part in text for part in ("E1.S1 ", "E1.S1234 ", "reward: 5", "E1.S2000 "))
    (trace,) = logged()[2]
    assert len(json.dumps(trace.data.spans[0].outputs)) < 70_000 and "step 1234" in trace.data.spans[0].outputs


def test_the_rarest_reward_is_always_among_the_first_telling_steps():
    rng = random.Random(0)
    for _ in range(100):
        rewards = [rng.choice([0, 0, 0, -0.1]) for _ in range(rng.randint(3, 400))]
        rewards[at := rng.randrange(len(rewards))] = rng.choice([-9, 9])
        order = telling(rewards)
        assert sorted(order) == list(range(len(rewards))) and at in order[:4]


def test_an_agent_made_for_babyai_gets_another_games_prompts_but_keeps_edited_ones(model):
    requests = model(reply)
    agent = SPA(max_steps=1)
    agent.descriptor.signature = agent.descriptor.signature.with_instructions("Mine.")
    agent(env="vault/default", seed=0)
    assert requests[0][0] == "Mine." and "pull red" in requests[1][0] and "grid" in agent.actor.signature.instructions
