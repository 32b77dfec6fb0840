import functools
import json
from pathlib import Path

import pytest
from rapoa.experiments.cli.acon.recorded import attempts_in
from rapoa.experiments.tasks.game import GameSettings
from rapoa.programs import RobustCoT, compressed

from tests.benchmarks import acon_floor, forgetting
from tests.fakes.compressing import imitating, steady
from tests.fakes.scripted import scripted_answer

ENV = ("--env", "vault/default?rooms=4", "--seeds", "500-503")
SMALL = ("--threshold", 100, "--set", "tasks=4", "--set", "candidates=2", "--set", "screened=2", "--set", "analyses=1")


@pytest.fixture
def server(serve):
    return serve(functools.partial(scripted_answer, script=steady, whole=True), ["scripted", "small"])


@pytest.fixture
def acon(rapoa, server):
    return lambda action, *words: rapoa(
        "acon", action, *words, *ENV, "--api-base", server.url, "--model", "scripted", "--json"
    )


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_optimize_run_and_export(acon, rapoa):
    whole = acon("run", "--compression", "none")[1]
    code, learned, _ = acon("optimize", *SMALL, "--max-episodes", 44, "--out", "learn")
    assert code == 0 and learned["improved"] and forgetting.QUOTE in Path("learn/history_compressor.txt").read_text()
    code, result, _ = acon("run", "--program", learned["program"], "--out", "teach")
    assert result["success_rate"] == whole["success_rate"] == 1 and 0 < result["peak_tokens"] < whole["peak_tokens"]
    assert result["dependency"] == learned["after"]["dependency"] < whole["dependency"]

    verdict = Path("teach/episodes/agent/task_500/results.json")
    verdict.write_text(verdict.read_text().replace('"success": true', '"success": false'))
    code, exported, _ = rapoa("acon", "export", "teach", "--json")
    agent, compressor = (rows(exported[role]["file"]) for role in ("agent", "compressor"))
    assert (code, exported["passed"]) == (0, 3) and sum(len(row["metadata"]["targets"]) for row in agent) == 3 * 5
    assert any("<HISTORY_SUMMARY>" in str(row) for row in agent)
    assert all(row["messages"][-1]["content"].startswith("# History Summary") for row in compressor) and compressor
    verdict.unlink()
    code, _, errors = rapoa("acon", "export", "teach")
    assert code == 2 and "no evaluation" in errors
    assert "peak_tokens" in rapoa("report", "--json")[1]["figures"]


def test_optimize_learns_from_runs_and_tests_on_other_seeds(acon, rapoa, server, monkeypatch):
    assert (
        acon("run", "--compression", "none", "--out", "whole")[0] == acon("run", *SMALL[:2], "--out", "short")[0] == 0
    )
    for file in Path("short").rglob("task_50[01]/history_optimizer_history.json"):  # as release 0.3 wrote them
        events = json.loads(file.read_text())
        file.write_text(json.dumps([{k: e[k] for k in ("step", "system", "prompt", "reply")} for e in events]))
    old, new = (attempts_in(["short"], ENV[1])[at].calls[0].inputs for at in (0, 3))
    assert old.keys() == new.keys() and old["history"].startswith("USER: Room 1") and old["history"].endswith("on.")

    words = ("optimize", "--from", "whole", "short", *SMALL, "--set", "stages=ut", "--max-episodes", 28)
    code, _, errors = acon(*words)
    assert code == 2 and "test seed" in errors
    assert "not of vault/default." in rapoa("acon", *words, "--env", "vault/default")[2]
    monkeypatch.setattr("rapoa.experiments.cli.acon.playing.GameSettings", lambda: GameSettings(test_seeds="500-501"))
    server.bodies.clear()
    code, result, _ = rapoa("acon", *words, *ENV[:2], "--api-base", server.url, "--model", "scripted", "--json")
    assert (code, result["improved"]) == (0, True) and [e["seed"] for e in result["after"]["episodes"]] == [504, 505]
    whole = [
        body for body in server.bodies if "<|ACTION|>" in str(body) and "Room 1" in str(body) and "Room 4" in str(body)
    ]
    assert not whole


def test_teach_exports_the_demonstrations_that_the_student_will_be_shown(rapoa, server, monkeypatch):
    monkeypatch.setattr("rapoa.experiments.cli.acon.playing.TEACHING_SEEDS", range(1000, 1002))
    guideline = f"{{{{ task }}}} {{{{ prev_summary }}}} {{{{ history }}}} {forgetting.QUOTE}"
    agent = compressed(RobustCoT(), guidelines={"history_compressor": guideline}, history_threshold=100)
    agent.history_compressor.demos = [{"task": "Go.", "prev_summary": "", "history": "Long.", "reply": "Short."}]
    agent.save("teacher.json")
    words = ("--program", "teacher.json", *ENV[:2], "--api-base", server.url, "--model", "scripted", "--json")
    code, result, _ = rapoa("acon", "teach", *words)
    row = rows(result["compressor"]["file"])[0]
    assert (code, result["passed"], row["metadata"]["targets"]) == (0, 2, [4]) and "1000" in row["metadata"]["task"]
    assert row["messages"][:-1] in [body["messages"] for body in server.bodies]


@pytest.mark.slow
def test_the_floor_benchmark_holds_for_a_scripted_model_that_imitates(serve, capsys):
    model = serve(functools.partial(scripted_answer, script=imitating, whole=True))
    status = acon_floor.main(["--api-base", model.url, "--env", "gates/default", "--seeds", "6", "--tasks", "4"])
    assert status == 0 and "| naive | 0% |" in capsys.readouterr().out


def test_acons_own_yaml_loads_with_its_templates_and_its_adapter(acon, server):
    Path("prompts").mkdir()
    Path("prompts/mine.jinja").write_text("\ufeffMine: {{ task }} {{ prev_summary }}\r\n{{history}}", encoding="utf-8")
    Path("theirs.yaml").write_text(
        'type: "history"\nmodel: maker/base\nlora_name: small=adapters/history\ntemperature: 0.5\n'
        "compressor_type: full\n"
        "prompts:\n  prompt_system: system_prompt\n  prompt_history_user: mine\nhistory_prompt_dir: prompts\n"
        "history_summarization_threshold: 100\npreserve_last_k_turns: 1\nhistory_version: 1\n"
    )
    assert acon("run", "theirs.yaml")[0] == 0
    asked = {
        (b["model"], b["temperature"], b["messages"][-1]["content"].startswith("Mine: Walk")) for b in server.bodies
    }
    assert asked == {("scripted", 0, False), ("small", 0.5, True)}

    Path("adapters/history").mkdir(parents=True)
    Path("adapters/history/adapter_config.json").write_text('{"base_model_name_or_path": "maker/other"}')
    code, _, errors = acon("run", "theirs.yaml")
    assert code == 2 and "another base" in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--compression", "zip"], "'fifo'"),
        (["run", "--threshold", "many"], "threshold"),
        (["run", "--set", "guidelines={history_compressor: bare.txt}"], "lacks the slots"),
        (["run", "--agent", "spa", "--set", "history=0"], "keeps no history"),
        (["optimize", "--compression", "fifo"], "learns guidelines"),
        (["optimize", "--max-episodes", 3], "episodes"),
    ],
)
def test_bad_input_is_refused_before_any_call(acon, server, words, message):
    Path("bare.txt").write_text("Summarize.")
    code, _, errors = acon(*words)
    assert (code, server.bodies) == (2, []) and message in errors
