"""The script language for trusted programs. A call made outside any run becomes a run of its own."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from metaflow.api.running import execute
from metaflow.api.streams import Stream
from metaflow.display import escaped
from metaflow.events import Event
from metaflow_sandbox.language import named, runtime
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.concurrency import parallel, pipeline
from metaflow_sandbox.language.errors import Blocked, SchemaError, StepError, ToolError
from metaflow_sandbox.language.named import sequence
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

if TYPE_CHECKING:

    class Agent(named.Agent):
        """The same class. Only here can its stream's type be named."""

        def stream(self, prompt: str, context: Any = None, thread: str | None = None, **options: Any) -> Stream: ...

else:
    Agent = named.Agent


class _Host:
    async def run(self, start: Callable[[], Awaitable[T]], options: Mapping[str, Any]) -> T:
        outcome = await execute(start, **options)
        result: T = outcome.result
        if outcome.status == "partial" and not isinstance(result, Generation):  # a bare result has no way to say so
            failed = "; ".join(f"{each.step}: {each.error}" for each in outcome.failures if not each.dismissed)
            logging.getLogger("metaflow").warning("Run %s is partial. %s", outcome.run, escaped(failed))
        return result

    def stream(self, start: Callable[[], Awaitable[Any]], options: Mapping[str, Any]) -> Stream:
        def begin(hear: Callable[[Event], object]) -> Awaitable[Any]:
            also = options.get("on_event")
            on_event = (lambda event: (hear(event), also(event))) if also else hear
            return self.run(start, {"stream": "all", **options, "on_event": on_event})

        return Stream(begin)


runtime.HOST = _Host()
