"""`agent()`: one question to a model."""

from collections.abc import Iterable, Mapping
from typing import Any

from metaflow_sandbox.language.call import Call
from metaflow_sandbox.language.runtime import RUNTIME, Step
from metaflow_sandbox.language.schemas import shape_of
from metaflow_sandbox.language.text import require_positive
from metaflow_sandbox.language.tools import tools_by_name
from metaflow_sandbox.language.turns import Conversation, converse, opening
from metaflow_sandbox.language.values import to_text, with_context


def agent(
    prompt: str,
    *,
    context: Mapping[Any, Any] | None = None,
    schema: Any = None,
    model: Any = "medium",
    system: str | None = None,
    name: str | None = None,
    tools: Iterable[Any] = (),
    max_tokens: int | None = None,
    temperature: float | None = None,
    max_steps: int = 10,
    thread: str | None = None,
) -> Call[Any]:
    """Ask a model, once awaited. Gives text, or a value of `schema`."""
    _check_texts(prompt, system, context)
    _check_settings(max_tokens, temperature, max_steps)
    runtime = RUNTIME.get(None)
    named = runtime and runtime.model_name(model)
    shape = None if schema is None or schema is str else shape_of(schema)
    offered = tools_by_name(tools) if tools else {}

    async def start(line: int | None) -> Any:
        alias = named or RUNTIME.get().model_name(model)
        messages = opening(system, with_context(prompt, context))
        with Step("agent", None if name is None else str(name), line) as step:
            return await converse(
                step, Conversation(messages, alias, shape, offered, max_tokens, temperature, max_steps)
            )

    return Call("agent", start)


def _check_texts(prompt: object, system: object, context: object) -> None:
    if not isinstance(prompt, str):
        to_text(prompt)  # names a missing await
        raise TypeError(
            f'the prompt must be text, not {type(prompt).__name__}: pass data as context={{"label": value}}'
        )
    if not isinstance(system, str | None):
        raise TypeError(f"system must be text, not {type(system).__name__}")
    if not isinstance(context, Mapping | None):
        raise TypeError(f'context must be a dict, not {type(context).__name__}: write context={{"label": value}}')


def _check_settings(max_tokens: object, temperature: object, max_steps: object) -> None:
    if max_tokens is not None:
        require_positive("max_tokens", max_tokens)
    require_positive("max_steps", max_steps)
    if temperature is not None and not (isinstance(temperature, int | float) and 0 <= temperature <= 2):
        raise ValueError(f"temperature must be a number from 0 to 2, not {temperature!r}")
