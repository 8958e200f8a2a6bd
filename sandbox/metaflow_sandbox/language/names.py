"""The names that a script has without an import, besides `goal`, `inputs`, `request_context` and the builtins."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.concurrency import parallel, pipeline
from metaflow_sandbox.language.errors import Blocked, SchemaError, StepError, ToolError
from metaflow_sandbox.language.named import Agent, sequence
from metaflow_sandbox.language.outside import ask, phase, workflow
from metaflow_sandbox.language.processors import limit_length, redact
from metaflow_sandbox.language.schemas import read_inputs, validate
from metaflow_sandbox.language.text import batched, chunks, clip
from metaflow_sandbox.language.tools import tool

_NAMED = (
    *(agent, parallel, pipeline, validate, read_inputs, clip, chunks, batched, phase, tool, ask, workflow),
    *(Agent, sequence, limit_length, redact),
    *(StepError, SchemaError, ToolError, Blocked, BaseModel, Field),
)
NAMES: dict[str, Any] = {each.__name__: each for each in _NAMED} | {"Literal": Literal}
