"""vLLM needs a GPU, so a stand-in takes its place here."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

STAND_IN = """
import http.server, json, os, subprocess, sys
child = subprocess.Popen(["sleep", "600"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
json.dump({"words": sys.argv[1:], "env": dict(os.environ), "group": os.getpgid(0)}, open("started.json", "w"))
open("health", "w").close()
address = sys.argv[sys.argv.index("--host") + 1], int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_vllm_is_started_awaited_and_stopped_with_its_children(ending, free_port):
    Path("vllm").write_text(f"#!{sys.executable}{STAND_IN}")
    Path("vllm").chmod(0o755)
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"r": 24}')
    words = ["serve", "--vllm", "./vllm", "--port", str(free_port), "--lora", "agent=adapter", "--vllm-args=--seed 3"]
    environment = os.environ | {"RAPOA_API_KEY": "the-key"}
    with subprocess.Popen(
        [Path(sys.executable).with_name("rapoa"), *words], stderr=-1, text=True, env=environment
    ) as run:
        assert any(line.startswith("Ready") for line in run.stderr)
        run.send_signal(ending)
        assert run.wait() == 0
    started = json.loads(Path("started.json").read_text())
    line = " ".join(started["words"])
    assert line.startswith("serve openai/gpt-oss-20b --host 127.0.0.1") and line.endswith("--seed 3")
    assert f"--max-lora-rank 32 --lora-modules agent={Path.cwd()}/adapter" in line and "the-key" not in line
    assert (started["env"]["VLLM_API_KEY"], started["env"]["VLLM_NO_USAGE_STATS"]) == ("the-key", "1")
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, group = status.read_text().rpartition(")")[2].split()[:3]
            assert int(group) != started["group"] or state == "Z"


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "--embedded"), (["--vllm", "false"], "before it was ready"), (["--lora", "a=nowhere"], "not a LoRA adapter")],
)
def test_what_cannot_be_served_is_explained(rapoa, monkeypatch, free_port, words, message):
    monkeypatch.setattr("rapoa.external.lm.vllm.has_gpu", lambda: False)
    status, _, errors = rapoa("serve", "--port", free_port, *words)
    assert status == 2 and message in errors
