"""Whatever lives outside this library: model servers, the embedded model, the journal and MLflow."""

from . import quiet as quiet  # first, so that the libraries below are imported with their telemetry off
from .datasets import load_questions
from .lm.models import connect
from .tracking.track import track

__all__ = ["connect", "load_questions", "track"]
