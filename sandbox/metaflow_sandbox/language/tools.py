"""Tools as the language sees them: a name that the host granted, or one of the script's own functions."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from metaflow_sandbox.language.call import Call
from metaflow_sandbox.language.concurrency import resolve
from metaflow_sandbox.language.errors import SchemaError, StepError, ToolError
from metaflow_sandbox.language.runtime import Json, Step
from metaflow_sandbox.language.schemas import shape_of
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import to_json

RESULT_TOKENS = 8000
"""The most of one tool result that a model is shown."""


@dataclass(frozen=True)
class Tool:
    name: str
    spec: str | Json
    """A granted tool's name, which the host expands, or `{name, description, parameters}`."""
    function: Callable[[Json], Any] | None = None


def tool(name: str, arguments: Mapping[str, Any] | None = None, *, schema: Any = None) -> Call[Any]:
    """Call a tool that the user granted."""
    if not isinstance(name, str) or not isinstance(arguments, Mapping | None):
        raise TypeError('tool() takes a name and a dict of arguments: write tool("read_file", {"path": "a.txt"})')
    shape = None if schema is None else shape_of(schema)

    async def start(line: int | None) -> Any:
        with Step("tool", name, line) as step:
            effect = {"kind": "tool", "name": name, "arguments": to_json(dict(arguments or {}))}
            answer = await step.perform(effect | ({"schema": shape.text} if shape else {}))
            if "error" in answer:
                raise ToolError(answer["error"])
            return shape.check(answer["result"]) if shape else answer["result"]

    return Call("tool", start)


def tools_by_name(tools: Iterable[Any]) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise TypeError('tools must be a list of tool names and functions, such as tools=["read_file"]')
    found = [Tool(each, each) if isinstance(each, str) else _function_tool(each) for each in tools]
    return {each.name: each for each in found}


@lru_cache(maxsize=256)
def _function_tool(function: Callable[..., Any]) -> Tool:
    from pydantic import ConfigDict, create_model

    if not (inspect.isfunction(function) or inspect.ismethod(function)) or function.__name__ == "<lambda>":
        raise TypeError("a tool must be a granted tool's name, or a function written with `def` and annotations")
    fields: dict[str, Any] = {
        name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for name, p in inspect.signature(function).parameters.items()
    }
    name = function.__name__
    shape = shape_of(
        create_model(name, __config__=ConfigDict(extra="forbid"), __module__=function.__module__, **fields)
    )
    spec = {"name": name, "description": inspect.getdoc(function) or "", "parameters": json.loads(shape.text)}

    async def call(arguments: Json) -> Any:
        try:
            checked = shape.typed(arguments)
        except SchemaError as error:
            raise ToolError(f"bad arguments: {error}") from None
        try:
            return to_json(await resolve(function(**dict(checked))))
        except StepError:
            raise
        except Exception as error:
            raise ToolError(f"{type(error).__name__}: {error}") from error

    return Tool(name, spec, call)


async def answer_calls(calls: list[Json], tools: Mapping[str, Tool], line: int | None) -> list[Json]:
    """Run one turn's calls at once, and give the messages that carry their results or errors back."""

    async def answer(call: Json) -> Json:
        try:
            content = clip(await _run(call, tools, line), RESULT_TOKENS)
        except StepError as error:
            error.dismiss()  # the model reads it and decides what to do
            content = f"Error: {error}"
        return {"role": "tool", "tool_call_id": call["id"], "content": content}

    return await asyncio.gather(*map(answer, calls))


async def _run(call: Json, tools: Mapping[str, Tool], line: int | None) -> Any:
    chosen = tools.get(call["name"])
    with Step("tool", call["name"], line) as step:
        if chosen is None:
            raise ToolError(f"there is no such tool; the tools are: {', '.join(tools) or 'none'}")
        if "error" in call:
            raise ToolError(f"bad arguments: {call['error']}")
        if chosen.function is not None:
            step.note("tool-call", name=chosen.name, arguments=call["arguments"])
            result = await chosen.function(call["arguments"])
            step.note("tool-result", name=chosen.name, result=result)
            return result
        answer = await step.perform({"kind": "tool", "name": chosen.name, "arguments": call["arguments"]})
        if "error" in answer:
            raise ToolError(answer["error"])
        return answer["result"]
