"""The real package and its real server, on generated tasks. The model is scripted."""

import json
import os
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from rapoa.envs import check_env, make
from rapoa.external.bridges import appworld
from rapoa.external.bridges.appworld import install, server
from rapoa.external.lm.chat_server import completion
from rapoa.external.processes import Workers

SOLUTION = [
    'print(apis.api_docs.show_api_doc(app_name="simple_note", api_name="create_note"))',
    'password = apis.supervisor.show_account_passwords()[0]["password"]\n'
    'token = apis.simple_note.login(username="ida@example.com", password=password)["access_token"]',
    'print(apis.simple_note.create_note(title="Milk", content="two litres", access_token=token))',
    "apis.supervisor.complete_task()",
]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("appworld")
    install.install()
    script, variables = Path(__file__).with_name("make_appworld.py"), {"APPWORLD_ROOT": root, "APPWORLD_CACHE": root}
    subprocess.run([install.python(), "-I", script], env=os.environ | variables, check=True)
    return root


@pytest.fixture
def root(made, monkeypatch):
    monkeypatch.setattr(appworld, "can_isolate", lambda: True)  # the scripted model's code is harmless
    os.environ["APPWORLD_ROOT"] = str(made)
    return made


def test_without_the_set_up_the_command_for_it_is_named(rapoa, tmp_path):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    code, _, errors = rapoa("acon", "run", "--env", "appworld/test_normal")
    assert code == 2 and "rapoa acon setup" in errors


@pytest.mark.slow
def test_one_task_is_solved_a_wrong_solution_fails_and_appworld_agrees(root, rapoa, serve):
    assert rapoa("acon", "setup", "--json")[1]["downloaded"] is False
    model = serve(lambda body: completion(f"Next.\n```python\n{SOLUTION[len(body['messages']) // 2 - 1]}\n```"))
    words = ("--env", "appworld/train?experiment=mine", "--compression", "none", "--workers", 1, "--out", "run")
    code, result, _ = rapoa("acon", "run", *words, "--api-base", model.url, "--json")
    assert code == 0 and [(each["return"], each["steps"]) for each in result["episodes"]] == [(1, 4), (0, 4)]
    assert "Title of the note" in model.bodies[1]["messages"][-1]["content"]
    assert (
        "a note has the title" in json.loads(Path("run/episodes/agent/task_note_2/results.json").read_text())["report"]
    )
    subprocess.run([install.python().with_name("appworld"), "evaluate", "mine", "train", "--root", root], check=True)
    theirs = json.loads((root / "experiments/outputs/mine/evaluations/train.json").read_text())
    assert theirs["aggregate"]["task_goal_completion"] == 50

    # The last permitted action is played, and the evaluator is asked although the agent never said that it was done.
    code, result, _ = rapoa(
        "acon", "run", *words[:-1], "short", "--set", "max_steps=3", "--api-base", model.url, "--json"
    )
    assert [each["return"] for each in result["episodes"]] == [1, 0]
    assert check_env("appworld/train")["actions"] == "free text"


@pytest.mark.slow
def test_the_models_code_gets_no_key_no_network_and_no_other_files(root, serve):
    if not server.can_isolate():
        pytest.skip("bubblewrap does not work here")
    os.environ["SOME_KEY"] = "hunter2"
    Path("secret.txt").write_text("hunter2")
    other = serve()
    with make("appworld/train") as env:
        env.reset(seed=0)
        sandbox = env._server.args[: env._server.args.index("-I")]
        own = Path(f"/proc/{env._server.pid}/environ").read_text()
        # AppWorld's own checks refuse most of these, so they are run beside it, in the same sandbox.
        attempts = {
            "print(1)": 0,
            f"open({str(Path('secret.txt').resolve())!r})": 1,
            f"open({str(root / 'data/tasks/note_2/specs.json')!r})": 1,
            "open('data/tasks/note_1/specs.json')": 0,
            "open('data/tasks/note_1/ground_truth/answer.json')": 1,
            f"import socket; socket.create_connection(('127.0.0.1', {other.server_port}))": 1,
        }
        assert {
            code: subprocess.run([*sandbox, "-c", code], capture_output=True).returncode for code in attempts
        } == attempts
    assert "APPWORLD_ROOT" in own and "hunter2" not in own


@pytest.mark.slow
def test_without_a_sandbox_no_code_runs_unless_it_is_trusted(root, rapoa, monkeypatch):
    monkeypatch.setattr(appworld, "can_isolate", lambda: False)
    code, _, errors = rapoa("acon", "run", "--env", "appworld/train")
    assert code == 2 and "bubblewrap" in errors
    with make("appworld/train?trusted=true") as env:
        env.reset(seed=0)
        assert "42" in env.step("print(6 * 7)")[0]["text"]


@pytest.mark.slow
def test_a_killed_server_is_replaced_and_the_episode_goes_on_where_it_was(root):
    with make("appworld/train") as env:
        env.reset(seed=0)
        env.step(SOLUTION[1])
        os.killpg(env._server.pid, signal.SIGKILL)
        assert "note_id" in env.step(SOLUTION[2])[0]["text"]  # it needs the token, from before the kill
        assert env.step(SOLUTION[3])[1:3] == (1, True)


class Fragile:
    """Stands in for a server that one snippet always kills, or that never starts."""

    broken = False

    def __init__(self):
        self.alive, self.ran = True, []
        self.about = {"supervisor": defaultdict(str), "instruction": "Go."}

    def begin(self, task):
        self.ask("initialize")

    def ask(self, route, code=""):
        if code == "crash" or self.broken:
            self.alive = False
            raise server.ServerFailed(route)
        self.ran += code.split()
        return " ".join(self.ran) if route == "execute" else False

    def end(self):
        return False


def test_code_that_kills_every_server_fails_as_a_step_but_a_broken_server_is_no_score(tmp_path, monkeypatch):
    (tmp_path / "data/datasets").mkdir(parents=True)
    (tmp_path / "data/datasets/train.txt").write_text("note_1")
    monkeypatch.setenv("APPWORLD_ROOT", str(tmp_path))
    monkeypatch.setattr(appworld, "python", lambda: tmp_path)
    monkeypatch.setattr(appworld, "_servers", lambda _: Workers(Fragile))
    with make("appworld/train?trusted=true") as env:
        env.reset(seed=0)
        assert [env.step(code)[0]["text"] for code in ("a", "crash", "b")] == ["a", appworld.CRASHED, "a b"]
        monkeypatch.setattr(Fragile, "broken", True)
        with pytest.raises(server.ServerFailed):
            env.step("c")
