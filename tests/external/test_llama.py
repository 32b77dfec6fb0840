"""The real `llama-server` of llama.cpp, with small slots and a generated model that always gives one reply."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from rapoa.external import connect

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]
REPLY = "PLAN: Look around.\nACTION: turn left"


@pytest.fixture
def llama(free_port, wait_for):
    """`llama(tokens)` gives the address of a server whose four slots share a cache of so many tokens."""
    from tests.fakes.gguf_model import write_model

    def start(tokens):
        write_model("tiny.gguf", REPLY)
        words = (
            f"llama-server -m tiny.gguf --host 127.0.0.1 --port {free_port} -c {tokens} -np 4 --kv-unified -t 1 -fa off"
        )
        process = stack.enter_context(subprocess.Popen([*words.split(), "--log-file", "llama.log"]))
        stack.callback(process.kill)
        wait_for(f"http://127.0.0.1:{free_port}/health", process)
        return f"http://127.0.0.1:{free_port}/v1"

    with ExitStack() as stack:
        yield start


def test_an_optimization_runs_to_its_end_although_its_questions_overflow(llama, rapoa):
    job = ("smoke", "--api-base", llama(12288), "--set", "sampling={chat_template_kwargs: {padding: x}}")
    for setting in ("prompts=plain", "max_steps=8", "workers=2", "cycles=1", "bag_size=3", "pool_size=0"):
        job += ("--set", setting)
    status, checked, errors = rapoa("check", *job, "--json")
    assert status == 0 and "shortened" in checked["checks"]["analyzer"], errors
    status, _, errors = rapoa("optimize", *job, "--seeds", 500, "--json")
    assert status == 0 and "The analyzer's question overflowed" in errors, errors


def test_slots_too_small_for_any_question_fail_the_check(llama, rapoa):
    status, _, errors = rapoa("check", "smoke", "--api-base", llama(5120))
    assert status == 2 and "no edit could be proposed" in errors


def test_requests_that_overfill_the_shared_cache_are_all_answered(llama, caplog):
    lm = connect(api_base=llama(4096), patience=60)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lm, [letter * 3000 for letter in "abcd"])) == [[REPLY]] * 4
    assert "Context size has been exceeded" in caplog.text
