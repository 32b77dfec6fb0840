"""The process that runs the embedded model: JSON lines in, JSON lines out, until its input closes.

It is a process of its own because OpenVINO holds Python's global lock for a whole step, which can last seconds.
It imports nothing of ours, and so starts quickly.
"""

import ctypes
import json
import mmap
import os
import queue
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openvino_genai
import psutil

genai: Any = openvino_genai
# Integer arithmetic on the 8-bit weights, which OpenVINO uses only at this precision, beats bfloat16.
PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}
# Gigabytes for the keys and values of prompts that come again: a sixth of the memory. One holds 27,000 tokens of a 3B.
CACHE = max(1, min(4, psutil.virtual_memory().total // 6 // 2**30))
ONE_LINE = r"[^\n]+"
ONE_CHOICE = re.compile(r"\(((?:[^\\.^$|?*+()\[\]{}]|\\\W)+)\)")  # a pattern that only one reply fits
MOST_RUNNING = 24  # more would only crowd cached prompts out of memory


@dataclass
class Request:
    id: int
    prefixes: set[int]  # stand for the system prompt, and for all that comes before the last message
    tokens: Any
    config: Any
    handle: Any = None


class Worker:
    def __init__(self, folder: str, context: int, output: Any) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.cache_size, scheduler.max_num_batched_tokens, scheduler.enable_prefix_caching = CACHE, 256, True
        self.pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", PROPERTIES)
        self.tokenizer = self.pipeline.get_tokenizer()
        # A template that prints today's date would give other replies tomorrow.
        self.template = re.sub(r"strftime_now\([^)]*\)", '"01 July 2025"', self.tokenizer.chat_template)
        self.context, self.output = context, output
        self.waiting: list[Request] = []
        self.running: list[Request] = []
        self.cached: set[int] = set()

    def accept(self, request: dict[str, Any]) -> None:
        messages = request["messages"]
        text = self.tokenizer.apply_chat_template(
            messages, True, self.template, extra_context={"enable_thinking": False}
        )
        tokens = self.tokenizer.encode(text, add_special_tokens=False).input_ids
        if (room := self.context - tokens.shape[1]) < 64:
            return self.answer(request["id"], overflow=f"The prompt has {tokens.shape[1]} tokens, of {self.context}.")
        if found := ONE_CHOICE.fullmatch(request["pattern"] or ""):  # the model has nothing to decide
            reply = re.sub(r"\\(.)", r"\1", found[1])
            written = self.tokenizer.encode(reply, add_special_tokens=False).input_ids.shape[1] + 1
            return self.answer(request["id"], text=reply, cut=False, tokens=(tokens.shape[1], written))
        config = self.pipeline.get_config()
        config.max_new_tokens = min(request["max_tokens"], room)
        # A model that is forbidden to end its line goes on talking, so a line break ends the reply instead.
        pattern, stop = request["pattern"], set(request["stop"])
        if pattern == ONE_LINE:
            pattern, stop = None, stop | {"\n"}
        config.stop_strings, config.include_stop_str_in_output = stop, True
        for name, value in request["sampling"].items():
            setattr(config, name, value)
        if pattern:
            config.structured_output_config = genai.StructuredOutputConfig(regex=pattern + r"\n?")
        config.validate()
        self.waiting.append(
            Request(request["id"], {hash(str(messages[:1])), hash(str(messages[:-1] or messages))}, tokens, config)
        )

    def step(self) -> None:
        # Requests that start together would each compute a new prefix, so one goes ahead of the others.
        for job in list(self.waiting):
            new = job.prefixes - self.cached
            if len(self.running) < MOST_RUNNING and all(new.isdisjoint(other.prefixes) for other in self.running):
                job.handle = self.pipeline.add_request(job.id, job.tokens, job.config)
                self.waiting.remove(job)
                self.running.append(job)
        self.pipeline.step()
        if not self.cached:
            release_weight_file()
        for job in list(self.running):
            if job.handle.can_read():
                self.cached |= job.prefixes
            if (status := job.handle.get_status().name) == "RUNNING":
                continue
            self.running.remove(job)
            if status == "IGNORED":
                self.answer(job.id, overflow="The request does not fit the model's memory.")
            else:
                made = job.handle.read_all()[0].generated_ids
                text, cut = self.tokenizer.decode(made), len(made) >= job.config.max_new_tokens
                for stop in job.config.stop_strings:  # OpenVINO would drop the whole token that holds it
                    text = text.partition(stop)[0]
                self.answer(job.id, text=text.removesuffix("\n"), cut=cut, tokens=(job.tokens.shape[1], len(made)))

    def answer(self, request_id: int, **fields: Any) -> None:
        print(json.dumps({"id": request_id, **fields}), file=self.output, flush=True)


def release_weight_file() -> None:
    """OpenVINO has repacked the weights by its first step. Their file would go on counting as 3 GB of our memory."""
    if sys.platform == "linux":
        for line in Path("/proc/self/maps").read_text().splitlines():
            if line.endswith("openvino_model.bin") and "w" not in line.split()[1]:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def main() -> None:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever OpenVINO prints must not pass for a reply
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    worker = Worker(sys.argv[1], int(sys.argv[2]), output)
    worker.answer(-1)
    while True:
        while not (requests.empty() and (worker.waiting or worker.running)):
            request = json.loads(requests.get())
            try:
                worker.accept(request)
            except (RuntimeError, TypeError) as error:
                worker.answer(request["id"], refusal=str(error))
        worker.step()


if __name__ == "__main__":
    main()
