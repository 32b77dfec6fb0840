"""Data sets, from files and from the hub."""

from .columns import typed_rows
from .loading import is_file, load_rows
from .questions import load_questions
from .rows import Rows

__all__ = ["Rows", "is_file", "load_questions", "load_rows", "typed_rows"]
