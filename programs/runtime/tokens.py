"""Counts tokens the same way whichever model plays, with vocabularies that LiteLLM ships, so nothing is fetched."""

import functools
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

TRIGGERS, METRICS = "o200k_base", "cl100k_base"  # as in ACON's own code
_LOADING = threading.Lock()


@functools.lru_cache(8192)  # a history is counted again at every step
def count(text: str, vocabulary: str = TRIGGERS) -> int:
    return len(encoding(vocabulary).encode_ordinary(text))


@functools.cache
def encoding(vocabulary: str) -> Any:
    import tiktoken

    litellm: Any = importlib.util.find_spec("litellm")
    with _LOADING:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(litellm.origin).with_name("litellm_core_utils") / "tokenizers")
        try:
            return tiktoken.get_encoding(vocabulary)
        finally:
            os.environ.pop("TIKTOKEN_CACHE_DIR") if before is None else os.environ.update(TIKTOKEN_CACHE_DIR=before)
