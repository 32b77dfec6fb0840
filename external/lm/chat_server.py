"""An OpenAI-compatible server on loopback, around any function that answers a request's body."""

import hmac
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from dspy import lm15

HOST = "127.0.0.1"
MAX_BYTES = 20_000_000  # of a request


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Mapping[str, str] = {}


def completion(
    text: str | None, finish_reason: str = "stop", tokens: tuple[int, int] = (1, 1), **message: Any
) -> Answer:
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
    return Answer(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


def refusal(status: int, message: object, code: str | None = None) -> Answer:
    return Answer(status, {"error": {"message": str(message), "code": code}})


def engine_answer(engine: Any, body: dict[str, Any]) -> Answer:
    """Let a DSPy engine answer."""
    try:
        response = engine.complete(lm15.request_from_openai_chat(body))
    except lm15.ContextLengthError as error:
        return refusal(400, error.message, "context_length_exceeded")
    except lm15.TransportError as error:
        return refusal(503, error.message)
    except (lm15.InvalidRequestError, lm15.UnsupportedFeatureError, ValueError, TypeError) as error:
        return refusal(400, error)
    return completion(
        response.text, response.finish_reason, (response.usage.input_tokens, response.usage.output_tokens)
    )


class ChatServer(ThreadingHTTPServer):
    """Serves until its `with` block ends. `answer` may return None to drop the connection."""

    request_queue_size = 1024

    def __init__(
        self,
        answer: Callable[[dict[str, Any]], Answer | None],
        models: Sequence[str],
        port: int = 0,
        key: str | None = None,
    ) -> None:
        super().__init__((HOST, port), _Handler)
        self.answer, self.models, self.key, self.stopped = answer, models, key, False
        self.url = f"http://{HOST}:{self.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.stopped = True
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # the client has gone, and needs no answer
            self.close_connection = True

    def do_GET(self) -> None:
        models = [{"id": name, "object": "model"} for name in self.server.models]
        self._send(self._refusal("/v1/models") or Answer(200, {"object": "list", "data": models}))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BYTES:
            self.close_connection = True
            return self._send(refusal(413, f"A request needs a Content-Length of at most {MAX_BYTES:,}."))
        try:
            body = dict(json.loads(self.rfile.read(int(length))))
        except ValueError, TypeError, RecursionError:
            return self._send(refusal(400, "The request is not a JSON object."))
        self._send(None if self.server.stopped else self._refusal("/v1/chat/completions") or self.server.answer(body))

    def _refusal(self, path: str) -> Answer | None:
        given = self.headers.get("Authorization", "").encode()
        if self.server.key and not hmac.compare_digest(given, f"Bearer {self.server.key}".encode()):
            return refusal(401, "The key is wrong.")
        return None if self.path == path else refusal(404, "No such path.")

    def _send(self, answer: Answer | None) -> None:
        if answer is None:
            self.close_connection = True
            return
        data = json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass
