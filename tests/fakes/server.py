"""A mock of an OpenAI-compatible server. It starts in a millisecond, and can drop a connection."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rapoa.external.lm.chat_server import HOST, Answer, refusal


class ChatServer(ThreadingHTTPServer):
    """Serves until its `with` block ends. `answer(body)` may give None, to drop the connection.

    An `Answer` whose body is bytes is sent as it is. `heard` holds the headers of the latest request.
    """

    request_queue_size = 1024

    def __init__(self, answer, models, port=0, key=None, path="/v1/chat/completions"):
        super().__init__((HOST, port), _Handler)
        self.answer, self.models, self.key, self.path, self.stopped = answer, models, key, path, False
        self.url = f"http://{HOST}:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped = True
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client has gone, and needs no answer
            self.close_connection = True

    def do_GET(self):
        models = [{"id": name, "object": "model"} for name in self.server.models]
        self._send(self._refusal("/v1/models") or Answer(200, {"object": "list", "data": models}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.heard = self.headers
        self._send(None if self.server.stopped else self._refusal(self.server.path) or self.server.answer(body))

    def _refusal(self, path):
        if self.server.key and self.headers.get("Authorization") != f"Bearer {self.server.key}":
            return refusal(401, "The key is wrong.")
        return None if self.path == path else refusal(404, "No such path.")

    def _send(self, answer):
        if answer is None:
            self.close_connection = True
            return
        data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
