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
from metaflow_sandbox.language.runtime import ITEM, RUNTIME, Json, Step
from metaflow_sandbox.language.schemas import shape_of
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import to_json

RESULT_TOKENS = 8000
"""The most of one tool result that a model is shown."""
_CONTEXT = "request_context"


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


def listed_tools(tools: Iterable[Any]) -> tuple[Any, ...]:
    listed = tuple(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else (None,)
    if not all(isinstance(each, str) or callable(each) for each in listed):
        raise TypeError('tools must be a list of tool names and functions, such as tools=["read_file"]')
    return listed


def tools_by_name(tools: Iterable[Any]) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for each in tools:
        name = each if isinstance(each, str) else RUNTIME.get().tool_name(each)
        chosen = _function_tool(each) if name is None else Tool(name, name)
        if found.setdefault(chosen.name, chosen) != chosen:
            raise ValueError(f"two tools are called {chosen.name!r}: rename one")
    return found


@lru_cache(maxsize=256)
def _function_tool(function: Callable[..., Any]) -> Tool:
    from pydantic import ConfigDict, create_model

    if not (inspect.isfunction(function) or inspect.ismethod(function)) or function.__name__ == "<lambda>":
        raise TypeError("a tool must be a granted tool's name, or a function written with `def` and annotations")
    parameters = inspect.signature(function).parameters
    fields: dict[str, Any] = {
        name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for name, p in parameters.items()
        if name != _CONTEXT and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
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
        context = {_CONTEXT: RUNTIME.get().request_context} if _CONTEXT in parameters else {}
        try:
            return to_json(await resolve(function(**dict(checked), **context)))
        except StepError:
            raise
        except Exception as error:
            raise ToolError(f"{type(error).__name__}: {error}") from error

    return Tool(name, spec, call)


async def answer_calls(calls: list[Json], tools: Mapping[str, Tool], line: int | None, log: list[Json]) -> list[Json]:
    """Run one turn's calls at once, and give the messages that carry them back. Those that succeed join `log`."""

    async def answer(call: Json) -> Json:
        try:
            result = await _run(call, tools, line)
            log.append({"name": call["name"], "arguments": call["arguments"], "result": result})
            content = clip(result, RESULT_TOKENS)
        except StepError as error:
            error.dismiss()  # the model reads it and decides what to do
            # Which item of a fan-out its agent is means nothing to the model.
            content = f"Error: {error}".replace(f", {ITEM.get()}: ", ": ", 1)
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
