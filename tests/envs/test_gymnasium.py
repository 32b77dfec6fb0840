"""Gymnasium's environments and wrappers, as users bring them."""

import enum
import subprocess
import sys
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from PIL import Image
from rapoa.envs import episodes, make, registry, solver_return
from rapoa.envs.errors import BadInput
from rapoa.experiments.display.replay import write_gif
from rapoa.programs import Chat

SIDES = ("left", "down", "right", "up")
WAY = ("down", "down", "right", "right", "down", "right")


@pytest.fixture
def adopt(monkeypatch):
    def made(env):
        monkeypatch.setattr(registry, "imported", lambda _: lambda: env)
        return make("mine:env")

    return made


def lake(**options):
    return gymnasium.make("FrozenLake-v1", is_slippery=False, **options)


class InWords(gymnasium.Wrapper):
    """It takes texts, and keeps the `Discrete` space of the lake."""

    actions, about = SIDES, "Mine."

    def reset(self, *, seed=None, options=None):
        return f"cell {self.env.reset(seed=seed)[0]}", {}

    def step(self, action):
        cell, *rest = self.env.step(SIDES.index(action))
        return f"cell {cell}", *rest


class SeenInWords(gymnasium.ObservationWrapper):
    def observation(self, cell):
        return f"cell {cell}"


class NamedAndSeen(SeenInWords):
    actions = SIDES


@pytest.mark.parametrize("wrapper", [InWords, SeenInWords, NamedAndSeen])
def test_a_wrapper_turns_the_lake_into_text(adopt, wrapper):
    game = adopt(gymnasium.wrappers.TimeLimit(wrapper(lake()), 9))
    assert game.reset(seed=0)[0]["text"] == "cell 0" and game.actions == SIDES and not game.free
    assert [game.step(action)[1] for action in WAY] == [0, 0, 0, 0, 0, 1]
    assert wrapper is not InWords or (game.about, game.searchable, game.solver_action()) == ("Mine.", False, None)


class Corridor(gymnasium.Env):
    """It takes numbers, and would not refuse a text."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self):
        self.action_space = Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        self.at = 1
        return np.array([self.at]), {}

    def step(self, action):
        self.at += 1 if action == 2 else -1
        return np.array([self.at]), float(self.at == 3), self.at in (0, 3), False, {}

    def render(self):
        return "".join(f"\x1b[41m{n}\x1b[0m" if n == self.at else str(n) for n in range(4)) + "\n"

    def winning_actions(self):
        return [2]


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({"action_names": ["back", "on"]}, ("back", "on")),
        ({"action_names": {2: "on", 1: "back"}}, ("back", "on")),
        ({"actions": ("back", "on")}, ("back", "on")),
        ({"actions": enum.IntEnum("Moves", "BACK GO_ON")}, ("back", "go on")),
        ({"get_action_meanings": lambda _: ["back", "on"]}, ("back", "on")),
        ({"actions": [-1, 1], "free": [(0, 1)], "game": object()}, ("1", "2")),
    ],
)
def test_a_discrete_space_is_played_by_name_and_ansi_is_the_scene(adopt, attributes, names):
    game = adopt(type("Mine", (Corridor,), attributes)())
    assert game.reset(seed=0)[0]["text"] == "0[1]23" and game.actions == names and game.free is False
    assert game.searchable and game.winning_actions() == names[1:]
    assert game.step(names[1])[0]["text"] == "01[2]3" and game.step(names[1])[1:3] == (1, True)


def test_names_that_do_not_fit_the_space_are_refused(adopt):
    with pytest.raises(BadInput, match="2 actions need as many"):
        adopt(type("Mine", (Corridor,), {"action_names": ["on"]})())


def test_a_wrapped_game_keeps_its_picture_and_its_hindsight(adopt):
    bare, game = make("babyai/goto"), adopt(gymnasium.wrappers.TimeLimit(make("babyai/goto"), 9))
    seen, _ = game.reset(seed=3)
    assert seen == bare.reset(seed=3)[0] and game.free and game.searchable and game.render_mode == "rgb_array"
    assert game.winning_actions() == bare.winning_actions() != () and np.array_equal(game.render(), bare.render())
    assert game.gist(*seen.values()) == bare.gist(*seen.values()) != ""
    assert not adopt(gymnasium.Wrapper(make("vault/default"))).searchable


def test_an_agent_crosses_the_lake_by_its_scenes_and_is_replayed_in_pictures(model):
    way = iter(WAY)
    requests = model(lambda *_: next(way))
    (example,) = episodes("gym/frozenlake-v1", [0], is_slippery=False, desc=["SFFF", "FHFH", "FFFH", "HFFG"])
    trajectory = Chat()(**example.inputs()).trajectory
    assert trajectory.won and "left, down, right, up" in requests[0][0] and "slippery" not in trajectory.mission
    assert "row 2 of 4, column 1" in trajectory.steps[1].scene and "right: a hole" in trajectory.steps[1].scene
    write_gif(trajectory, "lake.gif")
    assert Image.open("lake.gif").n_frames == 7


def test_the_solvers_reach_the_known_optima():
    assert solver_return("gym/CliffWalking-v1", 0) == -13
    assert -0.1 < fmean(solver_return("gym/Blackjack-v1", seed) for seed in range(1000)) < 0.02  # about -0.04


@pytest.mark.parametrize(("name", "message"), [("gym/CartPole-v1", "ansi"), ("gym/Taxi-v1", "v4"), ("gym", "gym/")])
def test_what_cannot_be_played_is_refused(name, message):
    with pytest.raises(BadInput, match=message):
        make(name)


@pytest.mark.slow
def test_no_game_is_imported_before_it_is_played():
    code = "import sys, rapoa.envs; print(*(m for m in sys.modules if 'envs.games' in m or m in ('minigrid', 'dspy')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
