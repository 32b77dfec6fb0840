"""The scripted model behind an OpenAI-compatible server on loopback, for benchmarks and tests."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .scripted import reply

Answer = tuple[int, Any]  # a status and a JSON body


def scripted_answer(body: dict[str, Any], new_plans: bool = False) -> Answer:
    system, question = body["messages"][0]["content"], body["messages"][-1]["content"]
    return completion(
        reply(system, question, body.get("seed"), new_plans), prompt_tokens=len(str(body["messages"])) // 4
    )


def completion(text: str | None, finish_reason: str = "stop", prompt_tokens: int = 1, **message: Any) -> Answer:
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return 200, {
        "choices": [choice],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(text or "") // 4},
    }


class ScriptedServer(ThreadingHTTPServer):
    """Serves the model `scripted`. `answer` may return None to drop the connection."""

    request_queue_size = 1024

    def __init__(self, answer: Callable[[dict[str, Any]], Answer | None] = scripted_answer, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.reply_headers, self.authorization, self.stopped = ["scripted"], {}, None, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.stopped = True
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that was killed is no fault of the server's."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def do_GET(self) -> None:
        self._send((200, {"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.authorization = self.headers["Authorization"]
        known = self.path == "/v1/chat/completions"
        self._send(
            None if self.server.stopped else self.server.answer(body) if known else (404, {"error": "no such path"})
        )

    def _send(self, answer: Answer | None) -> None:
        if answer is None:
            self.close_connection = True
            return
        data = json.dumps(answer[1]).encode()
        self.send_response(answer[0])
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(data)} | self.server.reply_headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass
