"""A JSON Schema as a short outline of its value.

The grammar makes a reply fit the schema, so the model only has to know what is wanted. A small model reads an outline
better than it reads a schema, and in fewer tokens.
"""

import json
from typing import Any

from metaflow_sandbox.types import Json

_SHOWN_BY_SHAPE = {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items", "prefixItems"),
    *("anyOf", "oneOf", "allOf", "$ref", "$defs", "description"),
}
_NOT_SHOWN = {"title", "default", "discriminator", "deprecated", "readOnly", "writeOnly", "$comment"}
_NOT_SHOWN |= {"maxItems", "maxLength"}  # a small model takes these for the length that is wanted
_WORDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}


def outline(schema: Json) -> str:
    """`schema` has its definitions under `$defs`, as `wire_schema` leaves them."""
    return _Outline(schema.get("$defs", {})).of(schema)


class _Outline:
    """Writes each definition out where it is first used, and after that only names it."""

    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions
        self._written: set[str] = set()

    def of(self, node: Any) -> str:
        if not isinstance(node, dict):
            return "any value"
        notes = [node["description"]] if node.get("description") else []
        notes += [f"{name} {_json(value)}" for name, value in node.items() if name not in _SHOWN_BY_SHAPE | _NOT_SHOWN]
        return self._shape(node) + (f" ({', '.join(notes)})" if notes else "")

    def _shape(self, node: Json) -> str:
        if "const" in node:
            return _json(node["const"])
        if "enum" in node:
            return f"one of {', '.join(map(_json, node['enum']))}"
        parts = [self._definition(node["$ref"])] if "$ref" in node else []
        kinds = node.get("type") or ("object" if "properties" in node else [])
        if kinds:
            parts.append(" or ".join(self._kind(each, node) for each in ([kinds] if isinstance(kinds, str) else kinds)))
        if options := node.get("anyOf") or node.get("oneOf"):
            parts.append(" or ".join(map(self.of, options)))
        return " and ".join([*parts, *map(self.of, node.get("allOf", ()))]) or "any value"

    def _definition(self, reference: str) -> str:
        name = reference.removeprefix("#/$defs/")
        if name in self._written or name not in self._definitions:
            return name
        self._written.add(name)
        return f"{name} {self.of(self._definitions[name])}"

    def _kind(self, kind: str, node: Json) -> str:
        if kind == "array":
            if "items" not in node and "prefixItems" in node:
                return f"[{', '.join(map(self.of, node['prefixItems']))}]"
            return f"[{self.of(node.get('items'))}, ...]"
        if kind != "object":
            return _WORDS.get(kind, kind)
        fields = [f"{_json(name)}: {self.of(each)}" for name, each in node.get("properties", {}).items()]
        if isinstance(rest := node.get("additionalProperties"), dict) or (not fields and rest is not False):
            fields.append(f"any key: {self.of(rest)}")
        return f"{{{', '.join(fields)}}}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
