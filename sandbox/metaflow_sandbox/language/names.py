"""The names that a script has without an import, besides `goal`, `inputs`, `request_context` and the builtins."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.concurrency import parallel, pipeline
from metaflow_sandbox.language.errors import SchemaError, StepError, ToolError
from metaflow_sandbox.language.outside import ask, phase, workflow
from metaflow_sandbox.language.schemas import read_inputs, validate
from metaflow_sandbox.language.text import batched, chunks, clip
from metaflow_sandbox.language.tools import tool

_NAMED = (
    *(agent, parallel, pipeline, validate, read_inputs, clip, chunks, batched, phase, tool, ask, workflow),
    *(StepError, SchemaError, ToolError, BaseModel, Field),
)
NAMES: dict[str, Any] = {each.__name__: each for each in _NAMED} | {"Literal": Literal}
