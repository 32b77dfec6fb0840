"""Strict scoring of answers: a right one counts in any ordinary form, and a near miss or a hedge does not."""

from .numbers import as_number
from .scoring import answer_correct, is_right
from .texts import option_of

__all__ = ["answer_correct", "as_number", "is_right", "option_of"]
