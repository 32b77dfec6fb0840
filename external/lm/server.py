"""One OpenAI-compatible server."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import urllib3
from dspy import lm15
from dspy.clients.lm15_boundary import request_kwargs
from urllib3.util import Url, parse_url

from ...envs.errors import BadInput
from ...programs import SetupError
from ...programs.runtime.context import current
from ...programs.runtime.secrets import HIDDEN, redacted
from .replies import read_reply, read_stream
from .streaming import replayed

RENAMED = re.compile(rb"(?i)use \W*max_completion_tokens|(unsupported|not supported).*max_completion_tokens")
OWNER = "rapoa"  # of the models that `rapoa serve --embedded` lists


def checked_address(text: str) -> str:
    """The address in its usual form. A refusal quotes nothing that may be a secret."""
    if "@" in text or "?" in text:
        raise BadInput("The server's address must hold no password or query. Put the key in RAPOA_API_KEY.")
    try:
        address = parse_url(text.strip())
    except urllib3.exceptions.LocationParseError:
        raise BadInput("The server's address is malformed. Write it like http://127.0.0.1:8000/v1.") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise BadInput(f"{redacted(text)!r} is not a server's address. Write it like http://127.0.0.1:8000/v1.")
    path = (address.path or "").rstrip("/").removesuffix("/chat/completions") or "/v1"
    return Url(address.scheme, None, address.host, address.port, path).url


class Server:
    """Makes one attempt at `/chat/completions`, with the served id and every setting as given."""

    def __init__(
        self, api_base: str, timeout: float, api_key: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url = checked_address(api_base)
        self._key = (api_key or os.environ.get("RAPOA_API_KEY", "")).strip()
        self._headers = (
            ({"Authorization": f"Bearer {self._key}"} if self._key else {}) | _headers() | {**(headers or {})}
        )
        if not all(isinstance(text, str) and text.isascii() and text.isprintable() for text in self._headers.values()):
            raise BadInput("The key holds a line break or another character that no key has. Copy it again.")
        self._http = urllib3.PoolManager(
            maxsize=1024,
            headers={"Content-Type": "application/json"} | self._headers,
            retries=False,
            timeout=urllib3.Timeout(connect=10, read=timeout),
        )
        self._limit_name = "max_tokens"  # local servers all know this name; OpenAI's newer models only the other
        self._listed: list[dict[str, Any]] | None = None

    def models(self) -> list[str]:
        """The ids that are served; none if the server keeps no list."""
        with self._reaching():
            answer = self._http.request("GET", f"{self.url}/models", timeout=10)
        if answer.status in (401, 403):
            raise SetupError(f"{self.url} refused the key ({answer.status}). Put the right one in RAPOA_API_KEY.")
        try:
            self._listed = [entry for entry in json.loads(answer.data)["data"] if entry["id"]]
        except ValueError, LookupError, TypeError:
            self._listed = []
        return [str(entry["id"]) for entry in self._listed]

    def ours(self) -> dict[str, Any]:
        """What the server says of its model, if it is `rapoa serve --embedded`."""
        return next((entry for entry in self._listed or () if entry.get("owned_by") == OWNER), {})

    def complete(self, request: lm15.Request) -> lm15.Response:
        return self._read(self._post(request), request)

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        """Returns once the server has accepted the request. Calls of tools are not streamed."""
        fields = {} if request.tools else {"stream": True, "stream_options": {"include_usage": True}}
        answer = self._post(request, **fields)
        if answer.status != 200 or "event-stream" not in answer.headers.get("Content-Type", ""):
            return replayed(self._read(answer, request))
        return read_stream(self._lines(answer), model=request.model, url=self.url)

    def _post(self, request: lm15.Request, **fields: Any) -> Any:
        if self._listed is None:  # it joined late
            self.models()
        # DSPy has no other way to write a request that holds sound or a document.
        body: dict[str, Any] = request_kwargs(request, "chat") | {"model": request.model} | fields
        name = self._limit_name
        if "max_completion_tokens" in body:
            body[name] = body.pop("max_completion_tokens")
        if request.config.top_k is not None:
            body["top_k"] = request.config.top_k
        if (form := current().form) and self.ours():
            body["reply_form"] = form._asdict()
        body |= body.pop("extra_body", {})
        with self._reaching():
            url, data = f"{self.url}/chat/completions", json.dumps(body).encode()
            answer = self._http.request("POST", url, body=data, preload_content=not fields)
            renamed = answer.status == 400 and RENAMED.search(answer.data)
        if renamed and name == "max_tokens":
            self._limit_name = "max_completion_tokens"
            return self._post(request, **fields)
        return answer

    def _read(self, answer: Any, request: lm15.Request) -> lm15.Response:
        with self._reaching():
            body = self._hidden(answer.data, answer.status)
        return read_reply(answer.status, answer.headers, body, model=request.model, url=self.url)

    def _lines(self, answer: Any) -> Iterator[str]:
        with self._reaching(), answer:
            yield from (self._hidden(line, 200) for line in answer)

    def _hidden(self, data: bytes, status: int) -> str:
        """Servers quote a key that they refuse. A placeholder such as "EMPTY" may well be a word of a reply."""
        text = data.decode(errors="replace")
        failed = status != 200 or '"error"' in text
        for key in (value.rpartition(" ")[2] for value in self._headers.values()):
            if (key == self._key and len(key) >= 12) or (failed and len(key) >= 4):
                text = text.replace(key, HIDDEN)
        return text

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            raise lm15.TransportError(f"{self.url} cannot be reached ({error.__cause__ or error}).") from None


def _headers() -> dict[str, str]:
    try:
        return dict(json.loads(os.environ.get("RAPOA_API_HEADERS") or "{}"))
    except ValueError, TypeError:
        raise BadInput('RAPOA_API_HEADERS must be a JSON object, such as {"api-key": "..."}.') from None
