"""Formulas are compared by math-verify, in a process that starts with the first one and runs this file.

Its own time limits work only on a main thread, and cannot stop `9^{9^{9^9}}`. The system ends that process instead,
by processor time, so that a busy machine gives the same scores. Replies go through the LaTeX grammar alone: the
library's other parser evaluates its input as Python.
"""

import atexit
import functools
import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

SECONDS, MEMORY, LONGEST = 5, 4_000_000_000, 500
NAMES = "sqrt|pi|sin|cos|tan|log|ln|exp"
SYMBOLS = {"\u221a": " sqrt ", "\u03c0": " pi ", "\u00d7": "*", "\u00b7": "*", "\u00f7": "/", "\u221e": r"\infty "}
SYMBOLS |= {"\u2264": r"\le ", "\u2265": r"\ge ", "\u00b1": r"\pm ", "\u222a": r"\cup ", "$": "", "\u00b0": ""}
GROUP = r"\(((?:[^()]|\([^()]*\))*)\)"
_BUSY = threading.Lock()


def is_formula(text: str, bare: bool = False) -> bool:
    """Whether it has mathematical signs and no words. With `bare`, it needs no signs."""
    rest = re.sub(rf"\\(?:begin|end)\{{\w+\}}|\\[a-zA-Z]+|{NAMES}|\b(?:and|or)\b", " ", text)
    if len(text) > LONGEST or re.search(r"[^\W\d]{3}", rest):
        return False
    # Dates, scores and names such as B-52, C++ or N/A are text.
    named = re.fullmatch(r"[\d\s./-]+|[A-Z\d\s./+-]*[A-Z][A-Z\d\s./+-]*|.*[+-]|\d+0s", text)
    signs = rf"[-+*/^=<>\\{''.join(SYMBOLS)[:-2]}]|\b(?:{NAMES})\b|\d(?:[a-z]|pi)\b|\d\s*,\s*-?\d"
    return bare or bool(not named and re.search(signs, text))


@functools.lru_cache(4096)
def compare(text: str, gold: str) -> tuple[bool, list[float]]:
    """Whether they are equal, and the values of both where one is a decimal, which may have been rounded."""
    with _BUSY:
        if (worker := _worker()).poll() is not None:
            _worker.cache_clear()
            worker = _worker()
        print(json.dumps([_latex(text), _latex(gold), SECONDS]), file=worker.stdin, flush=True)
        if line := worker.stdout.readline():
            return tuple(json.loads(line))
        worker.communicate()
        return False, []


def _latex(text: str) -> str:
    text = re.sub(r",?\s+(?:and|or)\s+", ", ", text.translate(str.maketrans(SYMBOLS)))
    text = re.sub(rf"(?<![\\a-z])({NAMES})(?![a-z])", r"\\\1", text)
    return re.sub(rf"(\\sqrt|\^)\s*(?:{GROUP}|(-?[\d.]+|[a-z]))", lambda m: f"{m[1]}{{{m[2] or m[3]}}}", text)


@functools.cache
def _worker() -> Any:
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    worker = subprocess.Popen([sys.executable, "-P", __file__], text=True, start_new_session=True, **pipes)
    atexit.register(worker.kill)
    if not (worker.stdout and worker.stdout.readline()):
        raise RuntimeError("math-verify could not be started. `python -c 'import math_verify'` shows why.")
    return worker


def _serve() -> None:
    import resource

    import math_verify
    import sympy

    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    # With `units`, the m of 2m would be dropped.
    tidy = math_verify.LatexNormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True)
    latex = [math_verify.LatexExtractionConfig(normalization_config=tidy)]
    print("ready", flush=True)
    for line in sys.stdin:
        *texts, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal has no handler, and so ends the process
        mine, gold = (math_verify.parse(f"${each}$", latex, "no_fallback", parsing_timeout=0) for each in texts)
        values = []
        with suppress(TypeError, AttributeError, IndexError):  # not two real numbers
            if mine[0].has(sympy.Float) or gold[0].has(sympy.Float):
                values = [float(mine[0]), float(gold[0])]
        print(json.dumps([math_verify.verify(gold, mine, timeout_seconds=0), values]), flush=True)


if __name__ == "__main__":
    _serve()
