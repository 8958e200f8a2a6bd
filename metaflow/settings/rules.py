"""What each setting may be, and whether a file that merely lies in the working folder may set it."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from metaflow.settings.schema import Price


@dataclass(frozen=True)
class Rule:
    parse: Callable[[Any], Any]
    """Takes a flag's, a variable's or a file's value. Raises ValueError with what was expected."""
    folder: Literal["free", "model", "lower", "never"] = "never"


def _number(kind: type, least: float, *, above: bool = False, most: int = 10**15) -> Callable[[Any], Any]:
    expected = f"a {'whole ' * (kind is int)}number {'above' if above else 'of at least'} {least}"

    def parse(value: Any) -> Any:
        try:
            number = kind(str(value))
        except ValueError:
            raise ValueError(expected) from None
        if not least <= number < math.inf or (above and number == least):
            raise ValueError(expected)
        if number > most:
            raise ValueError(f"at most {most:,}")
        return number

    return parse


def _switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("text that is not empty")
    return str(value).strip()


def _model(value: Any) -> Any:
    return value if hasattr(value, "complete") else _text(value)


def downloads_a_strangers_model(model: str) -> bool:
    return model.startswith("local/") and (not model.startswith("local/HuggingFaceTB/") or ".." in model)


def _way(value: Any) -> Any:
    if value not in ("script", "plan"):
        raise ValueError("script or plan")
    return value


def _fallback(value: Any) -> str | bool:
    try:
        return _switch(value)
    except ValueError:
        return _text(value)


def _texts(value: Any) -> tuple[str, ...]:
    if isinstance(value, os.PathLike):
        value = [value]
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("[") else value.split(",")
    if not isinstance(value, list | tuple):
        raise ValueError("a list")
    return tuple(map(_text, value))


def _table(value: Any) -> dict[str, Any]:
    """A table, a JSON object, or NAME=VALUE pairs."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("{") else [value]
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, list | tuple) or not all(isinstance(pair, str) and pair.find("=") > 0 for pair in value):
        raise ValueError("NAME=VALUE")
    return {name.strip(): text for name, _, text in (pair.partition("=") for pair in value)}


def _text_table(value: Any) -> dict[str, str]:
    return {name: _text(text) for name, text in _table(value).items()}


def _json_table(value: Any) -> Any:
    try:
        return json.loads(json.dumps(_table(value), allow_nan=False))
    except TypeError:
        raise ValueError("a table of text, numbers and lists") from None


def _prices(value: Any) -> dict[str, Price]:
    dollars = _number(float, 0)
    try:
        return {
            model: row if isinstance(row, Price) else Price(**{k: dollars(v) for k, v in row.items() if v is not None})
            for model, row in _table(value).items()
        }
    except (TypeError, AttributeError):
        raise ValueError("`input`, `output` and perhaps `cached_input` for each model") from None


def _functions(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple) or any(isinstance(each, str) for each in value):
        raise ValueError("a list of Python functions, given through the library")
    return tuple(value)


_KERNEL_MOST = 10**9
"""The system's timers and memory limits overflow not far above it."""
_COUNT, _SECONDS = _number(int, 1), _number(float, 0, above=True, most=_KERNEL_MOST)

RULES: dict[str, Rule] = {
    **dict.fromkeys(("model", "small", "medium", "big", "architect"), Rule(_model, "model")),
    "aliases": Rule(_text_table, "model"),
    "prices": Rule(_prices),
    "mock": Rule(_switch),
    "architect_writes": Rule(_way, "free"),
    "repairs": Rule(_number(int, 0), "lower"),
    "fallback": Rule(_fallback),
    "yes": Rule(_switch),
    **dict.fromkeys(("concurrency", "rpm"), Rule(_COUNT, "lower")),
    **dict.fromkeys(("max_calls", "max_total_tokens"), Rule(_number(int, 0), "lower")),
    "max_cost": Rule(_number(float, 0), "lower"),
    **dict.fromkeys(("timeout", "call_timeout", "cpu_limit"), Rule(_SECONDS, "lower")),
    "memory_limit": Rule(_number(int, 64, most=_KERNEL_MOST), "lower"),
    **dict.fromkeys(("allow_read", "allow_write", "allow_host", "mcp", "approve_tool"), Rule(_texts)),
    "allow_command": Rule(_text_table),
    "tools": Rule(_functions),
    "allow_weak_sandbox": Rule(_switch),
    **dict.fromkeys(("thread", "resource", "store"), Rule(_text)),
    "request_context": Rule(_json_table),
}
