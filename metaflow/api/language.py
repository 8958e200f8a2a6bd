"""The script language for trusted programs. A call made outside any run becomes a run of its own."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from metaflow.api.running import execute
from metaflow.api.streams import Stream
from metaflow.events import Event
from metaflow_sandbox.language import runtime
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.concurrency import parallel, pipeline
from metaflow_sandbox.language.errors import Blocked, SchemaError, StepError, ToolError
from metaflow_sandbox.language.named import Agent, sequence
from metaflow_sandbox.language.outside import ask, workflow
from metaflow_sandbox.language.processors import limit_length, redact
from metaflow_sandbox.language.results import Generation
from metaflow_sandbox.language.schemas import validate
from metaflow_sandbox.language.text import batched, chunks, clip
from metaflow_sandbox.language.tools import tool

__all__ = [
    "Agent", "Blocked", "Generation", "SchemaError", "StepError", "ToolError", "agent", "ask", "batched", "chunks",
    "clip", "limit_length", "parallel", "pipeline", "redact", "sequence", "tool", "validate", "workflow",
]  # fmt: skip

T = TypeVar("T")


class _Host:
    async def run(self, start: Callable[[], Awaitable[T]], options: Mapping[str, Any]) -> T:
        result: T = (await execute(start, **options)).result
        return result

    def stream(self, start: Callable[[], Awaitable[Any]], options: Mapping[str, Any]) -> Stream:
        def begin(hear: Callable[[Event], object]) -> Awaitable[Any]:
            also = options.get("on_event")
            on_event = (lambda event: (hear(event), also(event))) if also else hear
            return self.run(start, {"stream": "all", **options, "on_event": on_event})

        return Stream(begin)


runtime.HOST = _Host()
