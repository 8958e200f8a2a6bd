"""A supervisor's decision: the schema that asks for it, and the looser forms in which it is also taken.

It is plain JSON and no tool call, so any model can give it, and constrained decoding can only name a real delegate.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from metaflow_sandbox.language import wording
from metaflow_sandbox.language.errors import SchemaError
from metaflow_sandbox.language.schemas import Shape

FINISH = "FINISH"
_MOST_AT_ONCE = 8
_FENCE = re.compile(r"\A```\w*\n|\n```\Z")


@dataclass(frozen=True, slots=True)
class Decision:
    tasks: list[tuple[str, str]]
    """Delegates with their tasks, which are empty where only a name was given. None at all means finish."""
    bare: bool = False

    def as_reply(self) -> str:
        """The decision as the model should have written it, which is how it is shown its own past."""
        (name, task), *others = self.tasks or [(FINISH, "")]
        also = [{"agent": name, "task": task} for name, task in others]
        return json.dumps({"next": name, "task": task, "also": also}, ensure_ascii=False, separators=(",", ":"))


class DecisionShape(Shape):
    def __init__(self, names: Sequence[str]) -> None:
        self._routes = [*names, FINISH]
        other = _object(agent={"type": "string", "enum": list(names)}, task={"type": "string"})
        schema = _object(
            next={"type": "string", "enum": self._routes},
            task={"type": "string"},
            also={"type": "array", "items": other, "maxItems": _MOST_AT_ONCE - 1},
        )
        super().__init__(json.dumps(schema | {"required": ["next", "task"]}, ensure_ascii=False))

    def typed(self, data: Any) -> Decision:
        if (first := self._route(data["next"])) == FINISH:
            return Decision([])
        others = [(self._route(each["agent"]), each["task"]) for each in data.get("also") or ()]
        tasks = [(first, data.get("task") or ""), *others]
        return Decision([(name, task.strip()) for name, task in tasks if name != FINISH][:_MOST_AT_ONCE])

    def salvage(self, text: str, complaint: str) -> Decision:
        text = _FENCE.sub("", text.strip())
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = text
        if isinstance(data, dict):
            try:
                return self.typed(data)
            except (KeyError, TypeError, AttributeError):
                raise self._bad_route() from None
        names = [self._route(each) for each in (data if isinstance(data, list) else [data])]
        return Decision([(name, "") for name in names if name != FINISH][:_MOST_AT_ONCE], bare=True)

    def is_decision(self, text: str, *, names: bool) -> bool:
        """Whether `text` only routes. A delegate's bare name counts if `names`, since it may also be an answer."""
        try:
            decision = self.salvage(text, "")
        except SchemaError:
            return False
        return plain(text) != "[]" and (names or not (decision.bare and decision.tasks))

    def _route(self, word: object) -> str:
        for route in self._routes:
            if isinstance(word, str) and plain(word) == plain(route):
                return route
        raise self._bad_route()

    def _bad_route(self) -> SchemaError:
        return SchemaError(wording.BAD_ROUTE.format(names=", ".join(self._routes)))


def plain(text: str) -> str:
    """`text` without the differences that mean nothing: case, spacing, and marks around it."""
    return " ".join(text.casefold().split()).strip("*`'\".!。 ")


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
