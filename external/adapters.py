"""LoRA adapters on this machine: a DSPy engine for each, and one base model in memory for all that share it."""

import functools
import hashlib
import threading
from pathlib import Path
from typing import Any

from dspy import lm15
from dspy.adapters.base import Prompt, prompt_to_openai_messages

from ..envs.extras import require
from ..programs.stored import loading

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def is_adapter(model: str) -> bool:
    return (Path(model).expanduser() / CONFIG).is_file()


def config_of(adapter: Path) -> dict[str, Any]:
    if not is_adapter(str(adapter)):
        raise ValueError(f"{adapter} is not a LoRA adapter: it needs an {CONFIG}.")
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
        raise ValueError(f"{adapter} is an adapter for another base: it was trained on {base}, not {expected}.")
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
        raise ValueError(f"{name} cannot be loaded: {str(error).partition(chr(10))[0]}") from None
    if not tokenizer.chat_template:
        raise ValueError(f"{name} has no chat template. Choose an instruction-tuned model.")
    return model.to("cuda" if cuda else "cpu"), tokenizer


def chat_text(tokenizer: Any, messages: Any, prompting: bool) -> str:
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=prompting, enable_thinking=False
    )


class Base:
    def __init__(self, name: str) -> None:
        (self.model, self.tokenizer), self.lock = load_base(name), threading.Lock()
        self._loaded: set[str] = set()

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
    """Answers one request at a time. For many at once, serve the adapters with vLLM."""

    deterministic = True

    def __init__(self, folder: Path) -> None:
        if not (folder / WEIGHTS).is_file():
            raise ValueError(f"{folder} has no {WEIGHTS}. Weights in other formats are not read.")
        with (folder / WEIGHTS).open("rb") as file:  # an adapter that is trained again must not reuse old replies
            self.identity = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        self._base = _base(base_of(folder))
        self._base.add(self.identity, folder)
        self.context = self._base.model.config.max_position_embeddings

    def complete(self, request: lm15.Request) -> lm15.Response:
        torch, base, asked = require("torch", "training"), self._base, request.config
        messages = prompt_to_openai_messages(Prompt(system=request.system, messages=request.messages))
        with base.lock, torch.inference_mode():
            text = chat_text(base.tokenizer, messages, prompting=True)
            inputs = base.tokenizer(text, add_special_tokens=False, return_tensors="pt").to(base.model.device)
            read = inputs.input_ids.shape[1]
            if (room := min(self.context - read, asked.max_tokens or self.context)) < 1:
                raise lm15.ContextLengthError(f"The prompt has {read} tokens, of {self.context}.")
            sampling = (
                {"do_sample": True, "temperature": asked.temperature} if asked.temperature else {"do_sample": False}
            )
            if asked.seed is not None:
                torch.manual_seed(asked.seed)
            base.model.set_adapter(self.identity)
            made = base.model.generate(**inputs, max_new_tokens=room, **sampling)[0, read:]
            reply = lm15.Message.assistant(base.tokenizer.decode(made, skip_special_tokens=True))
        return lm15.Response(
            None, request.model, reply, "length" if len(made) == room else "stop", lm15.Usage(read, len(made))
        )
