"""One handler for each kind of effect."""

from collections.abc import Mapping

from metaflow.engine.context import Run
from metaflow.engine.handlers.actions import Tools
from metaflow.engine.handlers.calls import ModelCalls
from metaflow.engine.handlers.memory import Histories
from metaflow.engine.handlers.nested import Workflows
from metaflow.engine.handlers.waits import Questions, Timers
from metaflow.engine.scope import Handler


def handlers_for(run: Run, workflows: Mapping[str, str]) -> dict[str, Handler]:
    """`workflows` are the sources that may be called, by name."""
    return {
        "model": ModelCalls(run),
        "tool": Tools(run),
        "ask": Questions(run),
        "timer": Timers(),
        "history": Histories(run),
        "workflow": Workflows(run, workflows),
    }
