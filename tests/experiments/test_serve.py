"""vLLM needs a GPU, so a stand-in takes its place here."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import dspy
import pytest
import urllib3
import uvicorn
from rapoa.external import connect
from rapoa.external.lm.chat_server import MAX_BYTES, application
from rapoa.optimizers.core.asking import evidence_chars
from rapoa.optimizers.core.settings import Asking
from rapoa.programs import LeanAdapter, SetupError
from rapoa.programs.runtime.context import current

from tests.fakes.scripted import Scripted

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


@pytest.fixture
def served():
    """Our own server, around a scripted engine, and the reply forms that the engine was given."""
    forms = []
    engine = Scripted(lambda *_: forms.append(current().form) or "left")
    engine.context = 8192
    server = uvicorn.Server(uvicorn.Config(application({"tiny": engine}, "the-key"), log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", forms
        server.should_exit = True
        thread.join()


def test_our_server_is_told_the_reply_form_and_no_other_is(served, serve):
    url, forms = served
    adapter, program = LeanAdapter({"move": ["left", "right"]}), dspy.Predict("scene -> move")
    lm = connect(api_base=url, api_key="the-key")
    with dspy.context(lm=lm, adapter=adapter):
        assert program(scene="A wall.").move == "left"
    assert forms == [adapter.form(program.signature)] and evidence_chars(Asking(), lm) == 1024
    other = serve()
    with dspy.context(lm=connect(api_base=other.url), adapter=adapter):
        program(scene="A wall.")
    assert "reply_form" not in other.bodies[0]


def test_our_server_serves_other_clients_and_explains_bad_requests(served):
    from openai import OpenAI

    url, _ = served
    chunks = OpenAI(base_url=url, api_key="the-key").chat.completions.create(
        model="tiny", messages=[{"role": "user", "content": "Move."}], stream=True
    )
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["left"]
    with pytest.raises(SetupError, match="refused the key"):
        connect(api_base=url, api_key="another")

    def status(body, **headers):
        headers["Authorization"] = "Bearer the-key"
        return urllib3.request("POST", f"{url}/chat/completions", body=body, headers=headers, retries=False).status

    bodies = ("[", "7", '{"model": "tiny"}', '{"model": "tiny", "reply_form": 3}', '{"model": "other"}')
    assert [status(body) for body in bodies] == [400, 400, 400, 400, 404]
    assert status("{}", **{"Content-Length": str(MAX_BYTES + 1)}) == 413
