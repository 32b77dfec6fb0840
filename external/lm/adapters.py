"""LoRA adapters on this machine: a DSPy engine for each, and one base model in memory for all that share it."""

import functools
import hashlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dspy import lm15

from ...envs.errors import BadInput
from ...envs.extras import require
from ...programs.runtime.stored import loading
from .messages import chat_messages
from .streaming import replayed

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
BATCH_TOKENS = 16_000  # of prompts and replies
PADDING = 1.3  # the most by which a batch's prompts differ from its first in length, as a factor


def is_adapter(model: str) -> bool:
    return (Path(model).expanduser() / CONFIG).is_file()


def config_of(adapter: Path) -> dict[str, Any]:
    if not is_adapter(str(adapter)):
        raise BadInput(f"{adapter} is not a LoRA adapter: it needs an {CONFIG}.")
    with loading(adapter / CONFIG, "It is not a LoRA adapter's.") as config:
        return dict(config)


def base_of(adapter: Path, expected: str | None = None) -> str:
    """Empty if the adapter names none. A folder's name does not say which model it holds, so only ids are compared."""
    base = str(config_of(adapter).get("base_model_name_or_path") or "")
    ids = [
        Path(name).name.lower()
        for name in (base, expected)
        if name and not name.startswith("/") and not Path(name).is_dir()
    ]
    if len(set(ids)) > 1:
        raise BadInput(f"{adapter} is an adapter for another base: it was trained on {base}, not {expected}.")
    return base


def load_base(name: str) -> tuple[Any, Any]:
    """The model and its tokenizer, on the GPU if there is one."""
    torch, transformers = require("torch", "training"), require("transformers", "training")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cuda = torch.cuda.is_available()
    dtype = torch.bfloat16 if cuda and torch.cuda.is_bf16_supported() else torch.float32
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_safetensors=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        raise BadInput(f"{name} cannot be loaded: {str(error).partition(chr(10))[0]}") from None
    if not tokenizer.chat_template:
        raise BadInput(f"{name} has no chat template. Choose an instruction-tuned model.")
    return model.to("cuda" if cuda else "cpu"), tokenizer


def chat_text(tokenizer: Any, messages: Any, prompting: bool) -> str:
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=prompting, enable_thinking=False
    )


@dataclass(eq=False)
class Generation:
    adapter: str
    tokens: list[int]
    room: int  # for the reply
    temperature: float | None
    seed: int | None
    made: list[int] | None = None

    def suits(self, other: Generation) -> bool:
        """A sampled reply depends on its seed only if it is alone, and padding costs as much as tokens do."""
        alike = (self.adapter, self.room) == (other.adapter, other.room) and not (self.temperature or other.temperature)
        return alike and 1 / PADDING < len(self.tokens) / len(other.tokens) < PADDING


class Base:
    def __init__(self, name: str) -> None:
        (self.model, self.tokenizer), self.lock = load_base(name), threading.Lock()
        self.reading = threading.Lock()  # the tokenizer serves one thread at a time
        self._loaded: set[str] = set()
        self._waiting: list[Generation] = []

    def generate(self, job: Generation) -> list[int]:
        """Whoever gets the model also answers the waiting jobs that suit its own."""
        self._waiting.append(job)
        with self.lock:
            if job.made is None:
                self._waiting.remove(job)
                others = [each for each in list(self._waiting) if job.suits(each)]
                others = others[: BATCH_TOKENS // (len(job.tokens) + job.room)]
                self._answer([job, *others])
                for each in others:
                    self._waiting.remove(each)
        return job.made or []

    def _answer(self, jobs: Sequence[Generation]) -> None:
        torch, first, width = require("torch", "training"), jobs[0], max(len(job.tokens) for job in jobs)
        # Padded with a token that it has anyway, a prompt meets no other repetition penalty than alone.
        ids = torch.tensor([job.tokens[:1] * (width - len(job.tokens)) + job.tokens for job in jobs])
        ids = ids.to(self.model.device)
        mask = torch.tensor([[at >= width - len(job.tokens) for at in range(width)] for job in jobs]).to(ids)
        sampling = {"do_sample": True, "temperature": first.temperature} if first.temperature else {"do_sample": False}
        if first.seed is not None:
            torch.manual_seed(first.seed)
        self.model.set_adapter(first.adapter)
        with torch.inference_mode():
            rows = self.model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=first.room, **sampling)
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        for job, row in zip(jobs, rows[:, width:].tolist(), strict=True):
            job.made = row[: next((at for at, token in enumerate(row, 1) if token in ends), None)]

    def add(self, name: str, folder: Path) -> None:
        with self.lock:
            if name in self._loaded:
                return
            if self._loaded:
                self.model.load_adapter(folder, name)
            else:
                self.model = require("peft", "training").PeftModel.from_pretrained(self.model, folder, name)
            self._loaded.add(name)
            self.model.eval()


_base = functools.cache(Base)


class Adapted:
    """Concurrent greedy calls are batched."""

    deterministic = True

    def __init__(self, folder: Path) -> None:
        if not (folder / WEIGHTS).is_file():
            raise BadInput(f"{folder} has no {WEIGHTS}. Weights in other formats are not read.")
        with (folder / WEIGHTS).open("rb") as file:  # an adapter that is trained again must not reuse old replies
            self.identity = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        self._folder, self._base = folder.resolve(), _base(base_of(folder))
        self._base.add(self.identity, folder)
        self.context = self._base.model.config.max_position_embeddings

    def __reduce__(self) -> Any:
        return Adapted, (self._folder,)

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        return replayed(self.complete(request))

    def complete(self, request: lm15.Request) -> lm15.Response:
        base, asked = self._base, request.config
        messages = chat_messages(request)
        with base.reading:
            tokens = base.tokenizer(chat_text(base.tokenizer, messages, True), add_special_tokens=False).input_ids
        if (room := min(self.context - (read := len(tokens)), asked.max_tokens or self.context)) < 1:
            raise lm15.ContextLengthError(f"The prompt has {read} tokens, of {self.context}.")
        made = base.generate(Generation(self.identity, tokens, room, asked.temperature, asked.seed))
        with base.reading:
            reply = lm15.Message.assistant(base.tokenizer.decode(made, skip_special_tokens=True))
        return lm15.Response(
            None, request.model, reply, "length" if len(made) == room else "stop", lm15.Usage(read, len(made))
        )
