import hashlib
import json
import random
from pathlib import Path

import pytest
from gymnasium.utils.env_checker import check_env
from rapoa.envs import episodes, make, random_return, solver_return

RECORDED = Path(__file__).parents[3] / "shared/data/babyai/episodes.jsonl"
TASKS = ["goto", "pickup", "open", "putnext", "pick_up_seq_go_to"]
ENVS = [f"babyai/{task}" for task in TASKS]


def digest(texts):
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded episodes are absent")
def test_recorded_episodes_replay_exactly():
    records = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert len(records) == 100
    for record in records:
        env = make(f"babyai/{record['task']}")
        first, _ = env.reset(seed=record["seed"])
        steps = [env.step(action) for action in record["actions"]]
        assert (first["mission"], env.max_steps) == (record["mission"], record["max_steps"])
        assert [first["text"], *(step[0]["text"] for step in steps)] == record["observations"]
        assert [step[1] for step in steps] == record["rewards"]
        assert steps[-1][2:4] == (record["terminated"], record["truncated"])


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("goto", "29bd87ca0a94ebc6"),
        ("pickup", "4cc67a4b83000e09"),
        ("open", "8df873a7b7216024"),
        ("putnext", "4deb065da15ff1ef"),
        ("pick_up_seq_go_to", "91966b7effc25d5e"),
    ],
)
def test_random_walks_keep_the_checksum_of_the_recorded_ones(task, expected):
    env, texts = make(f"babyai/{task}"), []
    for seed in range(500, 510):
        texts.append(env.reset(seed=seed)[0]["text"])
        choose = random.Random(f"{task}:{seed}").choice
        for _ in range(64):
            observation, _, terminated, _, _ = env.step(choose(env.actions))
            texts.append(observation["text"])
            if terminated:
                break
    assert digest(texts) == expected


@pytest.mark.parametrize(
    ("task", "expected"),
    list(
        zip(
            TASKS,
            ["8d71831ccf096400", "8aa375a3563195e6", "3f1b2420dfb996f6", "f25e3d8938f8f8aa", "ee23dbef0a6e982a"],
            strict=True,
        )
    ),
)
def test_balrog_setting(task, expected):
    env = make(f"babyai/{task}", distractors=0)
    starts = [env.reset(seed=seed)[0] for seed in range(500, 510)]
    assert digest(text for start in starts for text in (start["mission"], start["text"])) == expected
    assert env.step_cap is None


@pytest.mark.parametrize(("task", "random_wins"), list(zip(TASKS, [11, 5, 2, 0, 0], strict=True)))
def test_floor_and_ceiling(task, random_wins):
    assert sum(random_return(f"babyai/{task}", seed) > 0 for seed in range(500, 520)) == random_wins
    assert all(solver_return(f"babyai/{task}", seed) > 0 for seed in range(500, 520))


@pytest.mark.parametrize("name", ENVS)
def test_gymnasium_contract(name):
    check_env(make(name), skip_render_check=True)


@pytest.mark.parametrize("name", ENVS)
def test_a_used_environment_deals_the_same_level_as_a_new_one(name):
    used = make(name)
    for seed in range(15):
        assert used.reset(seed=seed) == make(name).reset(seed=seed)
        while not used.step(used.solver_action())[2]:
            pass


@pytest.mark.parametrize("name", ENVS)
def test_any_winning_action_leads_to_a_win_no_later_than_the_bot(name):
    env, rng, solved = make(name), random.Random(0), 0
    for seed in range(25):
        env.reset(seed=seed)
        if not env.winning_actions():
            continue
        done, reward = False, 0
        while not done:
            _, reward, terminated, truncated, _ = env.step(rng.choice(env.winning_actions()))
            done = terminated or truncated
        assert reward >= solver_return(name, seed) > 0
        solved += 1
    assert solved >= 23


def test_other_text_plays_the_default_action_and_is_flagged():
    a, b = make("babyai/goto"), make("babyai/goto")
    a.reset(seed=500), b.reset(seed=500)  # facing a wall
    odd, plain = a.step("dance"), b.step("go forward")
    assert odd[0] == plain[0]
    assert (odd[4]["invalid"], plain[4]["invalid"], plain[4]["blocked"]) == (True, False, True)
    assert not b.step("turn left")[4]["blocked"]


def test_examples_carry_options_in_the_name():
    (example,) = episodes("babyai/goto", [500], distractors=0)
    assert make(example.env).reset(seed=example.seed)[0]["mission"] == "go to the yellow ball"


@pytest.mark.parametrize(
    ("name", "message"),
    [("babyai/fly", "babyai/goto"), ("babyai/goto?walls=2", "distractors"), ("babyai/goto?distractors=99", "0 to 16")],
)
def test_bad_names_say_what_is_allowed(name, message):
    with pytest.raises(ValueError, match=message):
        make(name)
