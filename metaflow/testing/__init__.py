"""Test workflows and agents with no provider: give a `ScriptedModel` wherever a model is named."""

from metaflow.models.types import Reply, Request
from metaflow.testing.model import ScriptedModel, ToolCall

__all__ = ["Reply", "Request", "ScriptedModel", "ToolCall"]
