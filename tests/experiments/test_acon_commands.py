import functools
import json
from pathlib import Path

import pytest

from tests.benchmarks import forgetting
from tests.fakes.scripted import scripted_answer

ENV = ("--env", "vault/default?rooms=4", "--seeds", "500-503")


@pytest.fixture
def server(serve):
    return serve(functools.partial(scripted_answer, script=forgetting.reply, whole=True), ["scripted", "small"])


@pytest.fixture
def acon(rapoa, server):
    return lambda action, *words: rapoa(
        "acon", action, *words, *ENV, "--api-base", server.url, "--model", "scripted", "--json"
    )


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_optimize_run_and_export(acon, rapoa):
    whole = acon("run", "--compression", "none")[1]
    code, learned, _ = acon("optimize", "--threshold", 100, "--set", "tasks=8", "--seed", 1, "--out", "learn")
    assert code == 0 and forgetting.QUOTE in Path("learn/history_compressor.txt").read_text()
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
