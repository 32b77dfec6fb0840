"""The commands on each game's real package, with a scripted model; and the example that is no game."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from rapoa.external.lm.chat_server import completion

from tests.fakes.scripted import scripted_answer

pytestmark = pytest.mark.slow
GAMES = {
    "crafter/default": ("crafter", "Do"),
    "textworld/coin_collector": ("textworld", "go east"),
    "minihack/MazeWalk-9x9": ("rapoa", "east"),
    "nethack/score": ("rapoa", "search"),
}


@pytest.mark.parametrize("env", GAMES)
def test_evaluate_optimize_and_compare(rapoa, serve, env):
    package, action = GAMES[env]
    pytest.importorskip(package)

    def answer(body):
        text = scripted_answer(body).body["choices"][0]["message"]["content"]
        return completion(re.sub(r"(?m)^ACTION: .*", f"ACTION: {action}", text))

    server = serve(answer)
    shared = ("--env", env, "--api-base", server.url, "--seeds", "0-1", "--set", "max_steps=3", "--json")
    code, result, _ = rapoa("evaluate", *shared, "--prompts", "guided", "--gif", "gifs")
    assert code == 0 and 0 <= result["progress"] <= 1 and "progress" in result["random"]
    assert (
        not any(each["parse_failures"] for each in result["episodes"]) and Image.open("gifs/seed-0.gif").n_frames == 4
    )
    search = (*shared, "--set", "train_seeds=2-5", "--max-episodes", 12)
    code, result, _ = rapoa("optimize", *search)
    assert code == 0 and result["candidates"] and any("World rules:" in str(body) for body in server.bodies)
    code, result, _ = rapoa("compare", *search, "--optimizers", "rapoa,gepa", "--run-seeds", 0)
    assert code == 0 and len(result["results"]) == 2


def test_the_triage_example_learns_the_house_rule(serve):
    def answer(body):
        system, ticket = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "Request:" in ticket:
            return completion("If a parcel is the trouble, then say logistics.")
        parcel = re.search("parcel|box", ticket) and "parcel" in system
        return completion(
            "logistics" if parcel else "billing" if re.search("card|invoice|money|refund", ticket) else "support"
        )

    example = Path(__file__).parents[2] / "docs/examples/triage.py"
    output = subprocess.check_output([sys.executable, example, serve(answer).url], text=True)
    assert "start: 67%\nresult: 100%" in output


def test_an_episode_that_is_cut_off_counts_in_the_mean_progress(rapoa, serve):
    pytest.importorskip("textarena")
    server = serve(lambda body: completion("[10]"))
    game = ("--env", "textarena/GuessTheNumber-v0", "--agent", "chat", "--set", "max_steps=1", "--seeds", "0-39")
    code, result, _ = rapoa("evaluate", *game, "--api-base", server.url, "--json")
    assert code == 0 and 0 < result["success_rate"] == result["progress"] < 1
    assert result["random"]["success_rate"] == result["random"]["progress"]
