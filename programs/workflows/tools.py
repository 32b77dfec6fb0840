"""The four tools. Each takes a text and gives one, or raises `ToolError` with what the model should be told."""

import atexit
import functools
import os
import shutil
import threading
from pathlib import Path
from typing import Any, Literal

import urllib3
from pydantic import BaseModel, field_validator

from ...envs.errors import BadInput
from ...envs.extras import require
from ..runtime.failures import Outage, SetupError
from .calculator import evaluate
from .configuration import TOOLS

SECONDS, MEMORY, OUTPUT_CHARS = 10, 256_000_000, 4000
QUERY_CHARS, RESULTS = 200, 5
_STARTING = threading.Lock()


class ToolError(Exception):
    pass


class Tools(BaseModel, extra="forbid", frozen=True):
    """Those that may be offered. None reaches the network unless `search` is named."""

    names: tuple[Literal["calculator", "search", "python", "ocr"], ...] = ("calculator", "python")
    search_url: str | None = None  # a SearXNG server; without one, public search engines are asked through ddgs
    public_search: bool = True  # false once saved with a server of one's own, whose address a file never holds

    @field_validator("search_url")
    @classmethod
    def _address(cls, url: str | None) -> str | None:
        if url and (not url.startswith(("http://", "https://")) or "@" in url or "?" in url):
            raise BadInput("search_url is an address such as http://127.0.0.1:8888/search, with no password or query")
        return url

    @property
    def bits(self) -> int:
        return sum(1 << TOOLS.index(name) for name in set(self.names))

    def check(self) -> None:
        if "ocr" in self.names and not shutil.which("tesseract"):
            raise BadInput("The OCR tool needs Tesseract. Install it, as with `apt-get install tesseract-ocr`.")
        if "search" in self.names and not self.search_url:
            if not self.public_search:
                raise SetupError("The program was saved with a search server of its own. Give its search_url again.")
            require("ddgs", "search")

    def use(self, name: str, text: str, attachment: str | None) -> str:
        if name == "search":
            self.check()
            return search(text, self.search_url)[:OUTPUT_CHARS]
        if name == "ocr":
            return read_image(text, attachment)[:OUTPUT_CHARS]
        return calculate(text) if name == "calculator" else run_python(text)


def calculate(expression: str) -> str:
    try:
        return evaluate(expression)
    except ZeroDivisionError:
        raise ToolError("The calculator cannot divide by zero.") from None
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        raise ToolError(f"The calculator cannot do that: {error}") from None


def run_python(code: str) -> str:
    """In Monty: an interpreter in another process that has no files, network or environment to offer."""
    import textwrap

    import pydantic_monty

    printed: list[str] = []
    room = [OUTPUT_CHARS]

    def keep(_: str, text: str) -> None:
        printed.extend([text[: room[0]]] if room[0] > 0 else [])
        room[0] -= len(text)

    lines = [line for line in code.splitlines() if not line.strip().startswith("```")]
    limits: Any = {"max_feed_duration_secs": SECONDS, "max_memory": MEMORY, "max_total_sleep_secs": SECONDS}
    try:
        with _STARTING:
            pool = _interpreters()
        with pool.checkout(limits=limits) as session:
            value = session.feed_run(textwrap.dedent("\n".join(lines)), print_callback=keep)
    except pydantic_monty.MontyError as error:
        raise ToolError(f"{''.join(printed)}The code failed: {error}"[-OUTPUT_CHARS:]) from None
    if not (text := "".join(printed).strip()) and value is None:
        raise ToolError("The code printed nothing.")
    return text or str(value)[:OUTPUT_CHARS]


@functools.cache
def _interpreters() -> Any:
    from pydantic_monty import Monty

    pool = Monty(max_processes=os.cpu_count(), request_timeout=3 * SECONDS, execution_clock="cpu").__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


def search(query: str, url: str | None) -> str:
    """A search service that fails is an outage: the question would otherwise be scored without its tool."""
    if not (query := query.strip()[:QUERY_CHARS]):
        raise ToolError("The query is empty.")
    try:
        if url:
            retries = urllib3.Retry(3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
            answer = urllib3.request("GET", url, fields={"q": query, "format": "json"}, retries=retries, timeout=30)
            found = [(each["title"], each["url"], each.get("content", "")) for each in answer.json()["results"]]
        else:
            found = [
                (e["title"], e["href"], e["body"])
                for e in require("ddgs", "search").DDGS().text(query, max_results=RESULTS)
            ]
    except Exception as error:  # each library has its own
        if "No results" not in str(error):
            raise Outage(f"The web search failed ({type(error).__name__}: {str(error)[:200]}).") from None
        found = []
    return "\n".join(f"{title} ({address}): {text[:500]}" for title, address, text in found[:RESULTS]) or "No results."


def read_image(name: str, attachment: str | None) -> str:
    """Only the question's own attachment can be read."""
    import pytesseract
    from PIL import Image

    if not attachment or Path(name.strip(" \n\"'")).name != Path(attachment).name:
        raise ToolError(f"The only file is {Path(attachment).name}." if attachment else "This question has no file.")
    try:
        with Image.open(attachment) as image:
            return (
                str(pytesseract.image_to_string(image.convert("RGB"), timeout=6 * SECONDS)).strip()
                or "It holds no text."
            )
    except OSError, RuntimeError, Image.DecompressionBombError:
        raise ToolError("The file cannot be read as an image.") from None
