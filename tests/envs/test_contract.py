"""One contract for every environment. A game whose extra is missing is skipped."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rapoa.envs import ENVS, check_env, make, registry
from rapoa.envs.reference import random_play, solver_play
from rapoa.programs import SPA, Chat, RobustCoT
from rapoa.programs.agents.starting import rules_for

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
QUICK = ("babyai", "vault", "gates", "guessing", "gym")
GAMES = ("crafter/default", "textworld/coin_collector", "minihack/MazeWalk-9x9", "nethack/score")
OUTSIDE = (
    *("gym/Blackjack-v1", "gym/Taxi-v4", "gym/FrozenLake-v1", "gym/CliffWalkingSlippery-v1"),
    "gem/game:Sudoku-v0-easy",
    *("textarena/GuessTheNumber-v0", "textarena/TicTacToe-v0", "gem/game:Mastermind-v0-easy"),
)


def marked(names):
    return [pytest.param(name, marks=() if name.startswith(QUICK) else pytest.mark.slow) for name in names]


@pytest.fixture
def name(request, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    name = request.param
    if "Boxoban" in name:  # its levels are a download, so one of ours stands in
        for folder in ("medium/train", "hard"):
            (tmp_path / folder).mkdir(parents=True)
            (tmp_path / folder / "0.txt").write_text("; 0\n######\n#@$ .#\n######\n\n; 1\n######\n#. $@#\n######\n\n")
        name += f"?levels={tmp_path}"
    try:
        make(name)
    except ValueError as error:
        if "uv sync --extra" not in str(error):
            raise
        pytest.skip(str(error))
    return name


def played(name, seed, steps=25):
    rng, record = random.Random(seed), []
    with make(name) as env:
        record.append(env.reset(seed=seed)[0])
        for _ in range(steps):
            observation, reward, *ended, _ = env.step(env.solver_action() or rng.choice(env.possible_actions()))
            record.append((observation, reward))
            if any(ended):
                break
    return record


@pytest.mark.parametrize("name", marked([*ENVS, *OUTSIDE, "guessing:Guess"]), indirect=True)
def test_the_contract(name):
    findings = check_env(name)
    assert findings["a seed"] == "repeats its episode" and findings["other seeds"] == "give other episodes"
    with make(name) as env:
        observation, _ = env.reset(seed=0)
        assert observation in env.observation_space and env.action_space.sample() in env.action_space
        for text in ("", "save", "\x00 <b>\n漢" * 99):
            observation, _, ended, _, _ = env.step(text)
            assert observation in env.observation_space
            if ended:
                env.reset(seed=0)
        assert len(rules_for(env)) > 50 and env.step_cap
    for kind in (SPA, RobustCoT, Chat):
        plain, guided = (
            [p.signature.instructions for p in kind(style).for_env(name).predictors()] for style in ("plain", "guided")
        )
        assert len(plain[-1]) < len(guided[-1]) and "$" not in "".join(plain + guided)
        assert ("grid world" in plain[-1]) == name.startswith("babyai")
    floor = random_play(name, 0, 10)
    assert floor == random_play(name, 0, 10) and (floor is None) == ("Sudoku" in name)  # it cannot draw a move


@pytest.mark.parametrize("name", marked(["babyai/open", *GAMES, *OUTSIDE[-3:]]), indirect=True)
def test_32_parallel_episodes_do_not_disturb_each_other(name):
    alone = [played(name, seed) for seed in range(2)]
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda n: played(name, n % 2), range(32))) == alone * 16


@pytest.mark.parametrize(
    "name", marked([*(name for name in ENVS if name.startswith(("textworld", "vault"))), "gym/Taxi-v4"]), indirect=True
)
def test_the_solver_wins(name):
    reference = solver_play(name, 0)
    assert reference.won and reference.progress in (1, None)


@pytest.mark.parametrize("name", marked(["minihack/MazeWalk-9x9", "minihack/Boxoban-Hard"]), indirect=True)
def test_a_minihack_win_is_progress(name):
    ends = [random_play(name, seed) for seed in range(12)]
    assert any(end.won for end in ends) and all(end.progress == end.won for end in ends)
    assert all(end.score <= 0.1 for end in ends if not end.won)


@pytest.mark.parametrize("name", marked(["crafter/default"]), indirect=True)
def test_crafter_repeats_through_a_night_and_counts_achievements(name):
    first, second = (played(name, 4, 400) for _ in range(2))
    assert first == second
    end = random_play(name, 4)
    assert 0 < end.progress < 1 and round(end.progress * 22, 6).is_integer()


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ValueError, match="uv sync --extra textworld"):
        make("textworld/coin_collector")


def test_an_entry_point_serves_a_name_or_a_family(tmp_path, monkeypatch):
    (tmp_path / "plug-1.dist-info").mkdir()
    (tmp_path / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    (tmp_path / "plug-1.dist-info/entry_points.txt").write_text(
        "[rapoa.envs]\nguess = guessing:Guess\nhouse = rapoa.envs.games.vault:Vault\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(EXAMPLES)])
    monkeypatch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)
    assert len(make("guess").actions) == 20 and make("house/default?rooms=3").step_cap == 4
