"""Values that fit a JSON Schema, for `--mock` and the rehearsal."""

from metaflow.models.invent.choices import Choices
from metaflow.models.invent.values import invent

__all__ = ["Choices", "invent"]
