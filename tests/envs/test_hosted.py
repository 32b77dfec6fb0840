"""The games that are played in another process, on their real packages."""

import re
import sys
from pathlib import Path

import pytest
from rapoa.envs import make
from rapoa.envs.errors import BadInput
from rapoa.envs.extras import own_python
from rapoa.envs.reference import random_play
from rapoa.programs import Chat

pytestmark = pytest.mark.slow


@pytest.fixture
def textarena():
    pytest.importorskip("textarena")


@pytest.mark.parametrize("name", ["textarena/GuessTheNumber-v0", "gem/game:GuessTheNumber-v0-hard"])
def test_bare_numbers_win_a_guessing_game(model, textarena, name):
    guesses = iter(range(1, 99))
    model(lambda *_: str(next(guesses)))
    trajectory = Chat()(env=f"{name}?max_number=3", seed=1).trajectory
    assert trajectory.won and trajectory.total_reward == 1 and "between 1 and 3" in trajectory.mission


def test_the_random_opponent_makes_only_legal_moves_from_either_seat(textarena):
    ends = [random_play("textarena/TicTacToe-v0", seed) for seed in range(20)]
    assert {end.score for end in ends} == {-1, 0, 1} and all(end.won == (end.score == 1) for end in ends)
    with make("textarena/TicTacToe-v0") as game:
        assert ["Player 1 in" in game.reset(seed=seed)[0]["mission"] for seed in (0, 1)] == [False, True]
        game.step("nonsense")
        _, reward, ended, _, info = game.step("nonsense")
    assert (reward, ended) == (-1, True) and "format" in info["report"]


def test_an_opponent_that_finds_no_move_does_not_hand_over_a_win(textarena, monkeypatch):
    from rapoa.envs.games.textarena import Game

    game = Game("TicTacToe-v0", at_random=True, seat=0)
    game.reset(0)
    monkeypatch.setattr(game, "moves", lambda: iter(()))
    _, reward, terminated, truncated, info = game.step("[4]")
    assert (reward, terminated, truncated, info["won"]) == (0, False, True, False)


def test_a_move_at_which_a_game_raises_is_only_illegal(textarena):
    with make("textarena/Chess-v0?seat=0") as game:
        game.reset(seed=0)
        assert "invalid move" in game.step("[a8a8]")[0]["text"]


def test_an_own_opponent_moves_by_what_it_is_told(textarena, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("rival.py").write_text("def first(text): return text.rpartition('Available Moves: ')[2][1:4]")
    with make("textarena/TicTacToe-v0?opponent=rival:first&seat=1") as game:
        assert re.findall(r"Player 0: (\S+)", game.reset(seed=0)[0]["text"]) == ["[0]"] and not game.free
        assert [game.step(move)[1:3] for move in ("8", "7")] == [(0, False), (-1, True)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("textarena/TicTacTo-v0", "TicTacToe-v0"),
        ("textarena/TicTacToe-v0?colour=red", "colour"),
        ("textarena/TwentyQuestions-v0", "API key"),
        ("textarena/ColonelBlotto-v0?num_total_units=900", "opponent="),
        ("gem/rg:leg_counting?animals=3", "no option"),
        ("gem/code:Taco8k", "data set"),
        ("minihack/Boxoban-Hard?levels=nowhere", "download_boxoban_levels"),
    ],
)
def test_what_cannot_be_played_is_refused(textarena, name, message):
    with pytest.raises(BadInput, match=message):
        make(name)


def test_an_answer_is_scored_but_never_run():
    with make("gem/rg:polynomial_multiplication") as game:
        game.reset(seed=0)
        assert game.step(f"open({str(Path('made').resolve())!r}, 'w')")[1] < 1 and not Path("made").exists()
    with make("gem/rg:countdown") as game:
        numbers = re.findall(r"\d+", game.reset(seed=0)[0]["mission"].partition("\n")[0])[1:]
        assert game.step(" + ".join(numbers))[1] == 0.05  # for the right numbers, where no answer gets 0.01


def test_a_process_that_died_fails_its_episode_and_is_replaced(textarena):
    with make("textarena/GuessTheNumber-v0") as game:
        first = game.reset(seed=0)
        game._host.stop()
        with pytest.raises(RuntimeError, match="process ended"):
            game.step("1")
        assert game.reset(seed=0) == first


def test_an_environment_that_cannot_be_made_says_why(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(BadInput, match=r"could not be made.*interpreter"):
        own_python("game", str(tmp_path / "no" / "python"), "nle")
