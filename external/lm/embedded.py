"""The embedded model: a DSPy engine that needs no server, no key and no GPU."""

import itertools
import json
import random
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from dspy import lm15

from ...programs import SetupError
from ...programs.runtime.context import current
from ..processes import Child
from .convert import prepare
from .messages import chat_messages
from .streaming import replayed

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
CONTEXT = 8192  # tokens; a longer prompt takes over a minute on two cores
REPLY_TOKENS = 1024  # unless a limit is given; a small model that runs away would fill its context for half an hour
LINE_TOKENS = 100  # the mean length of a reply's lines at which it is taken to be running away, and cut


class Embedded:
    """Concurrent calls are batched, share cached prefixes, and follow the adapter's reply form."""

    deterministic = True

    def __init__(self, model: str, folder: Path) -> None:
        self._model, self.identity = model, str(folder)
        limit = json.loads((folder / "config.json").read_bytes()).get("max_position_embeddings", CONTEXT)
        self.context = min(CONTEXT, limit)
        self._lock, self._ids = threading.RLock(), itertools.count()
        self._process: Child | None = None

    def __reduce__(self) -> Any:
        """A saved program names the model, which is loaded by its first call."""
        return embedded, (self._model,)

    def start(self) -> Child:
        """Load the model, unless it is loaded."""
        with self._lock:
            if not (self._process and self._process.alive):
                self._process = self._launch()
            return self._process

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        return replayed(self.complete(request))

    def complete(self, request: lm15.Request) -> lm15.Response:
        answer: Future[dict[str, Any]] = Future()
        question = self._question(request)
        with self._lock:
            process = self.start()
            self._answers[question["id"]] = answer
        process.tell(json.dumps(question))
        reply = answer.result()
        if "overflow" in reply:
            raise lm15.ContextLengthError(reply["overflow"])
        if "refusal" in reply:
            raise lm15.InvalidRequestError(reply["refusal"])
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(reply["text"]),
            finish_reason="length" if reply["cut"] else "stop",
            usage=lm15.Usage(*reply["tokens"]),
        )

    def _question(self, request: lm15.Request) -> dict[str, Any]:
        asked, form = request.config, current().form
        extras: Any = dict(asked.extensions or {})
        extras |= extras.pop("extra_body", {})
        extras |= extras.pop("chat_template_kwargs", {})
        extras |= {
            "reasoning": asked.reasoning and not asked.reasoning.is_off,
            "response_format": asked.response_format,
        }
        # Its thinking is always off, so a setting may say so.
        if unknown := [name for name, value in extras.items() if value is not None and value is not False]:
            raise lm15.UnsupportedFeatureError(f"The embedded model has no setting {unknown[0]!r}. Remove it.")
        names = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
        seed = random.getrandbits(31) if asked.seed is None else asked.seed
        sampling = {name: value for name in names if (value := getattr(asked, name))}
        limits = (asked.max_tokens or REPLY_TOKENS, form and form.lines and form.lines * LINE_TOKENS)
        return {
            "id": next(self._ids),
            "messages": chat_messages(request),
            "max_tokens": min(filter(None, limits)),
            "stop": asked.stop,
            "sampling": sampling | {"do_sample": asked.temperature != 0, "rng_seed": seed},
            "pattern": form and form.pattern,
        }

    def _launch(self) -> Child:
        script = Path(__file__).with_name("embedded_worker.py")
        process = Child([sys.executable, "-P", script, self.identity, str(self.context)])
        if not process.stdout.readline():
            raise SetupError(f"OpenVINO cannot load {self.identity}; its message is above. Choose another model.")
        self._answers: dict[int, Future[dict[str, Any]]] = {}
        threading.Thread(target=self._listen, args=(process, self._answers), daemon=True).start()
        return process

    def _listen(self, process: Child, answers: dict[int, Future[dict[str, Any]]]) -> None:
        for reply in map(json.loads, process.stdout):
            answers.pop(reply["id"]).set_result(reply)
        status = process.wait()
        with self._lock:
            for answer in answers.values():
                answer.set_exception(lm15.TransportError(f"The embedded model ended with status {status}."))


_loaded: dict[Path, Embedded] = {}


def embedded(model: str) -> Embedded:
    """The one engine of this hub id or folder."""
    folder = prepare(model)
    return _loaded.setdefault(folder, Embedded(str(folder) if Path(model).expanduser().is_dir() else model, folder))
