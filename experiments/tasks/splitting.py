"""Parts a data set into examples to train on and others to test on."""

import functools
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import dspy

from ...envs.errors import BadInput
from ...external.datasets import is_file
from .task import TaskSettings

TESTED, VALIDATING = 5, 4  # one in so many: of a single file, and of the training examples in a sweep
type Examples = Sequence[dspy.Example]
type Key = Callable[[dspy.Example], str]  # the same for two examples that ask the same


class DataSettings(TaskSettings, frozen=True):
    dataset: str
    test_dataset: str | None = None
    test_on: Literal["test", "validation"] = "test"

    def split(self, read: Callable[[str, Any], Examples], key: Key, search: bool) -> tuple[Examples, Examples]:
        """The training and the test examples. The run's seed plays no part, so that runs can be compared."""
        train = read(self.dataset, "train") if search else ()
        if search and is_file(self.dataset) and not self.test_dataset:
            return held_out(train, key, TESTED)
        return train, read(self.test_dataset or self.dataset, "test")

    def validating(self, train: Examples, test: Examples, key: Key, search: bool) -> tuple[Examples, Examples]:
        """A sweep's trials leave the test examples alone."""
        train, test = held_out(train, key, VALIDATING) if self.test_on == "validation" else (train, test)
        if not test or (search and not train):
            raise BadInput("There must be rows to train on, and others to test on. Give more, or a --test-dataset.")
        return train, test


def held_out(examples: Examples, key: Key, share: int) -> tuple[Examples, Examples]:
    """Drawn at random, since a file may be sorted. Repeats of a row stay on one side."""
    keys = [key(each) for each in examples]
    distinct = list(dict.fromkeys(keys))
    held = set(random.Random(0).sample(distinct, min(len(distinct), max(1, len(distinct) // share))))
    train, test = (
        [each for each, own in zip(examples, keys, strict=True) if (own in held) == side] for side in (False, True)
    )
    return train, test


def at_most(count: int | str, examples: Examples) -> Examples:
    if isinstance(count, str) or count >= len(examples):
        return examples
    return random.Random(0).sample(examples, len(examples))[:count]


def once[T](load: Callable[..., T], source: str, *arguments: Any) -> T:
    """The jobs of a batch read a data set once between them."""
    file = Path(source).expanduser().resolve()
    stamp = (file.stat().st_mtime_ns, file.stat().st_size) if file.is_file() else None
    return _loaded(load, (file, stamp), source, *arguments)


@functools.lru_cache(4)
def _loaded(load: Callable[..., Any], _version: Any, *arguments: Any) -> Any:
    return load(*arguments)
