"""Turns a script's values into JSON and into text for a model."""

import json
import re
from collections.abc import Awaitable, ItemsView, KeysView, Mapping, ValuesView
from typing import Any, NamedTuple

from metaflow_sandbox.images import is_image_item
from metaflow_sandbox.language.call import Call, NotAwaited

_PLAIN = (str, int, bool, type(None))
_BLOCK = r'(?s)(?:\A|\n\n)<(data_*) name=("(?:[^"\\\n]|\\.)*")>\n(.*?)\n</\1>(?=\n|\Z)'


class ContextBlock(NamedTuple):
    """One value of a prompt's context, as text."""

    label: str
    text: str


def to_json(value: Any) -> Any:
    """`value` as plain JSON data. Raises TypeError for what pydantic cannot write."""
    if type(value) in _PLAIN:
        return value
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    errors: list[TypeError] = []

    def convert(item: object) -> Any:
        if isinstance(item, range | KeysView | ValuesView | ItemsView):
            return list(item)
        if isinstance(item, Mapping):
            return dict(item)
        errors.append(_not_json_error(item))
        return None

    try:
        data = to_jsonable_python(value, fallback=convert, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError) as error:
        raise TypeError(f"this value cannot be written as JSON: {error}") from None
    if errors:
        raise errors[0]
    return data


def _not_json_error(item: object) -> TypeError:
    if isinstance(item, Call):
        return NotAwaited(item._not_awaited_message(), item._line)
    if isinstance(item, Awaitable):
        return NotAwaited(f"a call of {getattr(item, '__name__', 'a task')}() was never awaited: add `await`", None)
    hint = "use str(error)" if isinstance(item, BaseException) else "use a dict, a dataclass or a BaseModel"
    return TypeError(f"a {type(item).__name__} cannot be written as JSON: {hint}")


def is_file(item: Any) -> bool:
    """Whether it has the shape of a folder's item, which may be an image."""
    return isinstance(item, dict) and "path" in item and "text" in item and (len(item) == 2 or is_image_item(item))


def to_text(value: Any) -> str:
    """A string unchanged, and any other value as JSON."""
    data = to_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def with_context(prompt: str, context: Mapping[Any, Any] | None) -> str:
    """The prompt, then each value under its label. The prompt is first, so a fan-out's calls share a prefix."""
    parts = [prompt]
    for label, value in (context or {}).items():
        text, tag = to_text(value), "data"
        while f"</{tag}>" in text:  # The tag changes, so that a value cannot close its block and needs no escaping.
            tag += "_"
        parts.append(f"<{tag} name={json.dumps(str(label), ensure_ascii=False)}>\n{text}\n</{tag}>")
    return "\n\n".join(parts)


def split_context(message: str) -> list[str | ContextBlock]:
    """Undoes `with_context`: the prompt, which may be empty, and then the blocks and any text between them."""
    parts: list[str | ContextBlock] = []
    end = 0
    for block in re.finditer(_BLOCK, message):
        try:
            label = json.loads(block[2])
        except ValueError:  # a text that only looks like a block
            continue
        if (before := message[end : block.start()]) or not parts:
            parts.append(before.lstrip("\n") if parts else before)
        parts.append(ContextBlock(label, block[3]))
        end = block.end()
    if not parts:
        return [message]
    return [*parts, rest] if (rest := message[end:].lstrip("\n")) else parts
