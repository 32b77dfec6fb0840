"""Several servers with the same model, used as one."""

import functools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from dspy import lm15

from ...envs.errors import BadInput
from ...programs.runtime.context import current
from ..files import read_text
from .server import Server

log = logging.getLogger("rapoa")

REST = 5.0  # seconds for which a server that failed is passed over, unless it names a time itself


class Pool:
    """A DSPy engine. An episode stays on one server, whose prefix cache it has filled, while the load allows.

    The addresses are a list, or a file with one on each line that is read again whenever it changes.
    """

    def __init__(self, addresses: Sequence[str] | Path, timeout: float, **credentials: Any) -> None:
        self._open, self._lock = functools.partial(Server, timeout=timeout, **credentials), threading.Lock()
        self._timeout = timeout
        self._load: Counter[Server] = Counter()
        self._resting: dict[Server, float] = {}
        self._file, self._stamp = None, None
        self.servers: list[Server] = []
        if isinstance(addresses, Path):
            self._file, self.identity = addresses, str(addresses.resolve())
            self._read()
        else:
            self._use(addresses)
            self.identity = " ".join(sorted(server.url for server in self.servers))

    def __reduce__(self) -> Any:
        """A saved program holds no key: it takes the one in the environment where it is loaded."""
        return Pool, ([server.url for server in self.servers], self._timeout)

    @property
    def context(self) -> int | None:
        """Of the embedded model, if that is what is served."""
        return self.servers[0].ours().get("max_model_len")

    def complete(self, request: lm15.Request) -> lm15.Response:
        return self._ask(Server.complete, request)

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        return self._ask(Server.stream, request)

    def _ask[T](self, how: Callable[[Server, lm15.Request], T], request: lm15.Request) -> T:
        """One attempt on each server at most. The LM does the waiting when all have failed."""
        scope, tried = current().scope, set()
        while True:
            server = self._choose(scope.name if scope else str(request.system), tried)
            try:
                return how(server, request)
            except (lm15.TransportError, lm15.ServerError, lm15.RateLimitError) as error:
                self._resting[server] = monotonic() + min(error.retry_after or REST, 60)
                tried.add(server)
                if tried.issuperset(self.servers):
                    raise
            finally:
                with self._lock:
                    self._load[server] -= 1

    def _choose(self, affinity: str, tried: set[Server]) -> Server:
        with self._lock:
            if self._file:
                try:
                    self._read()
                except (OSError, ValueError) as error:  # perhaps half written: the servers known so far remain
                    log.debug("%s", error)
            now = monotonic()
            untried = [server for server in self.servers if server not in tried] or self.servers
            ready = [server for server in untried if self._resting.get(server, 0) <= now] or untried
            # Rendezvous hashing with bounded loads: a server that joins or leaves moves few episodes.
            limit = 1.25 * sum(self._load[server] for server in ready) / len(ready) + 1
            server = max(ready, key=lambda each: (self._load[each] < limit, hash((affinity, each.url))))
            self._load[server] += 1
            return server

    def _read(self) -> None:
        assert self._file
        status = self._file.stat()
        if self._stamp != (stamp := (status.st_mtime_ns, status.st_size)):
            lines = (line.partition("#")[0] for line in read_text(self._file).splitlines())
            addresses = " ".join(lines).replace(",", " ").replace(";", " ").split()
            if not addresses:
                raise BadInput(f"{self._file} lists no server. Put one address on each line.")
            self._use(addresses)
            self._stamp = stamp

    def _use(self, addresses: Sequence[str]) -> None:
        known = {server.url: server for server in self.servers}
        self.servers = list({new.url: known.get(new.url, new) for new in map(self._open, addresses)}.values())
