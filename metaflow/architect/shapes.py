"""What the fallback and a plan both need to know about a brief's inputs and result."""

import json
from dataclasses import dataclass
from typing import Any

from metaflow.architect.brief import Brief
from metaflow.data import describe
from metaflow_sandbox.language.text import count_tokens

SMALL_PIECE = 2000
"""Tokens of one value for a model with 8k of context, whose tokeniser may need three where we count one."""
LARGE_PIECE = 8000

_PLAIN_LIST = {"type", "items", "minItems", "title", "description", "$schema", "$id", "$defs", "definitions"}


@dataclass(frozen=True)
class Source:
    """An input that work can be spread over."""

    name: str
    kind: str
    """table, files, list, or text that is too long for one call."""


def piece_size(brief: Brief) -> int:
    return SMALL_PIECE if brief.writes == "plan" else LARGE_PIECE


def sources(brief: Brief) -> list[Source]:
    """The likeliest first: lists before text, files if files are wanted, and then the one with most in it."""
    found = [
        Source(shape.name, shape.kind)
        for shape in describe(dict(brief.inputs))
        if shape.kind in ("table", "files", "list")
        or (shape.kind == "text" and count_tokens(brief.inputs[shape.name]) > piece_size(brief))
    ]
    return sorted(
        found,
        key=lambda each: (each.kind == "text", each.kind != brief.wants, -len(brief.inputs[each.name]), each.name),
    )


def listed(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """If `schema` is a list of any length, alone or as an object's one field: that field's key, and the item's schema.

    Then every item can be asked for by itself, and no one reply has to hold them all.
    """
    if schema is None:
        return None
    key, inner = None, schema
    if schema.get("type") == "object" and len(schema.get("properties", ())) == 1:
        [(key, inner)] = schema["properties"].items()
    if not (isinstance(inner, dict) and inner.keys() <= _PLAIN_LIST and inner.get("minItems", 0) <= 1):
        return None
    if inner.get("type") != "array" or not isinstance(inner.get("items"), dict):
        return None
    item = inner["items"] | {name: schema[name] for name in ("$defs", "definitions") if name in schema}
    text = json.dumps(item)
    movable = text.count('"$ref": "') == text.count('"$ref": "#/$defs/') + text.count('"$ref": "#/definitions/')
    return {"key": key, "item": item} if movable else None
