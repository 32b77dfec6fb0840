"""Small models that read text and write none: an embedder, and LLMLingua's pruner. Both need the training extra."""

import functools
import threading
from typing import Any

from ...envs.errors import BadInput
from ...envs.extras import require
from .tokens import METRICS, encoding

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PRUNER = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
_BUSY = threading.RLock()  # their tokenizers serve one thread at a time


@functools.lru_cache(50_000)
def embed(text: str, model: str = EMBEDDER) -> Any:
    """A vector of length 1. Texts are embedded one by one, since a batch's padding would change the last digits."""
    with _BUSY:
        return embedder(model).encode(text, normalize_embeddings=True, show_progress_bar=False)


@functools.lru_cache(1024)
def prune(text: str, rate: float, model: str = PRUNER) -> str:
    """About that share of the text's tokens."""
    with _BUSY:
        return pruner(model).compress_prompt_llmlingua2([text], rate=rate, force_tokens=["\n"])["compressed_prompt"]


@functools.cache
def embedder(model: str) -> Any:
    package = require("sentence_transformers", "training")
    loaded = _loaded(model, lambda: package.SentenceTransformer(model, model_kwargs={"use_safetensors": True}))
    if "image" in loaded.modalities:  # CLIP reads 77 tokens, and a question comes after its passage
        loaded.tokenizer.truncation_side = "left"
    return loaded


@functools.cache
def pruner(model: str) -> Any:
    package, torch = require("llmlingua", "training"), require("torch", "training")
    encoding(METRICS)  # which it would otherwise fetch
    options = {"trust_remote_code": False, "use_safetensors": True}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return _loaded(model, lambda: package.PromptCompressor(model, device, options, use_llmlingua2=True))


def _loaded(model: str, load: Any) -> Any:
    try:
        return load()
    except OSError as error:
        raise BadInput(f"{model} cannot be loaded: {str(error).partition(chr(10))[0]}") from None
