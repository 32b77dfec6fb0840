"""Our matrices are small. BLAS's threads would only spin, take cores from the model, and change the last digits."""

import functools
import importlib
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _controller() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # it brings a BLAS of its own, which is found only once it is loaded
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    return _controller().limit(limits=1)
