"""Turns a script's values into JSON and into text for a model."""

import json
from collections.abc import Awaitable, ItemsView, KeysView, Mapping, ValuesView
from typing import Any

from metaflow_sandbox.language.call import Call, NotAwaited

_PLAIN = (str, int, bool, type(None))


def to_json(value: Any) -> Any:
    """`value` as plain JSON data. Raises TypeError for what pydantic cannot write."""
    if type(value) in _PLAIN:
        return value
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    refusals: list[TypeError] = []

    def unknown(item: object) -> Any:
        if isinstance(item, range | KeysView | ValuesView | ItemsView):
            return list(item)
        if isinstance(item, Mapping):
            return dict(item)
        refusals.append(_refusal(item))
        return None

    try:
        data = to_jsonable_python(value, fallback=unknown, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError) as error:
        raise TypeError(f"this value cannot be written as JSON: {error}") from None
    if refusals:
        raise refusals[0]
    return data


def _refusal(item: object) -> TypeError:
    if isinstance(item, Call):
        return NotAwaited(item._complaint(), item._line)
    if isinstance(item, Awaitable):
        return NotAwaited(f"a call of {getattr(item, '__name__', 'a task')}() was never awaited: add `await`", None)
    advice = "use str(error)" if isinstance(item, BaseException) else "use a dict, a dataclass or a BaseModel"
    return TypeError(f"a {type(item).__name__} cannot be written as JSON: {advice}")


def to_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    data = to_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def with_context(prompt: str, context: Mapping[Any, Any] | None) -> str:
    """The prompt, then each value under its label. The prompt leads, so that a fan-out shares its prefix."""
    parts = [prompt]
    for label, value in (context or {}).items():
        text, tag = to_text(value), "data"
        while f"</{tag}>" in text:  # a value cannot close its own block, and is never altered
            tag += "_"
        parts.append(f"<{tag} name={json.dumps(str(label), ensure_ascii=False)}>\n{text}\n</{tag}>")
    return "\n\n".join(parts)
