"""One OpenAI-compatible server."""

import json
from typing import Any

import urllib3
from dspy import lm15
from dspy.clients.lm15_boundary import request_kwargs
from urllib3.util import parse_url

from ...envs.errors import BadInput
from ...programs import SetupError
from .replies import read_reply


class Server:
    """Makes one attempt at `/chat/completions`, with the served id and every setting as given."""

    def __init__(self, api_base: str, api_key: str | None, timeout: float) -> None:
        address = parse_url(api_base.strip())
        if address.auth or address.query:
            raise BadInput("The server's address must hold no password or query. Put the key in RAPOA_API_KEY.")
        if address.scheme not in ("http", "https") or not address.host:
            raise BadInput(f"{api_base!r} is not a server's address. Write it like http://127.0.0.1:8000/v1.")
        path = (address.path or "").rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url = address._replace(path=path).url
        self._key = (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise BadInput("The key holds a line break or another character that no key has. Copy it again.")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        self._http = urllib3.PoolManager(
            maxsize=1024, headers=headers, retries=False, timeout=urllib3.Timeout(connect=10, read=timeout)
        )

    def models(self) -> list[str]:
        """The ids that are served; none if the server keeps no list."""
        status, _, body = self._request("GET", "models", timeout=10)
        if status in (401, 403):
            raise SetupError(f"{self.url} refused the key ({status}). Put the right one in RAPOA_API_KEY.")
        try:
            return [str(entry["id"]) for entry in json.loads(body)["data"]]
        except ValueError, LookupError, TypeError:
            return []

    def complete(self, request: lm15.Request) -> lm15.Response:
        body: dict[str, Any] = request_kwargs(request, "chat") | {"model": request.model}
        body |= body.pop("extra_body", {})
        if "max_completion_tokens" in body:  # local servers all know the older name; not all know the newer
            body["max_tokens"] = body.pop("max_completion_tokens")
        if request.config.top_k is not None:
            body["top_k"] = request.config.top_k
        answer = self._request("POST", "chat/completions", body=json.dumps(body).encode())
        return read_reply(*answer, model=request.model, url=self.url)

    def _request(self, method: str, path: str, **options: Any) -> tuple[int, Any, str]:
        try:
            answer = self._http.request(method, f"{self.url}/{path}", **options)
        except urllib3.exceptions.HTTPError as error:
            raise lm15.TransportError(f"{self.url} cannot be reached ({error.__cause__ or error}).") from None
        body = answer.data.decode(errors="replace")
        # Servers quote a key that they refuse. A placeholder such as "EMPTY" may well be a word of a reply.
        if self._key and (len(self._key) >= 12 or answer.status != 200):
            body = body.replace(self._key, "[key]")
        return answer.status, answer.headers, body
