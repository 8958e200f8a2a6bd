"""typing and pydantic evaluate annotations that are text, and they do it outside the policy. So the text is checked."""

import ast
import typing
from functools import lru_cache
from typing import Any

from metaflow_sandbox.python.allowed import REFUSED_BUILTINS
from metaflow_sandbox.python.guards import is_dunder, is_plain, refuse, template_objection

_UNGUARDED = {*REFUSED_BUILTINS, "getattr", "setattr", "delattr", "vars", "globals", "locals", "sys"}


def guard() -> None:
    """Both make a ForwardRef of such text first."""
    construct = typing.ForwardRef.__init__

    def checked(self: typing.ForwardRef, arg: str, *args: Any, **named: Any) -> None:
        construct(self, arg, *args, **named)
        if name := _suspect(str.__str__(arg)):
            refuse(f"an annotation in quotes cannot use `{name}`: name a type, and compute values outside it")

    typing.ForwardRef.__init__ = checked  # type: ignore[method-assign]


@lru_cache(maxsize=1024)
def _suspect(text: str) -> str | None:
    try:
        tree = ast.parse(f"({text}\n,)" if text.startswith("*") else text, mode="eval")
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Constant(str(template)), "format") if not template_objection(template):
                pass
            case ast.Attribute(attr=name) if not is_plain(name):
                return f".{name}"
            case ast.Name(name) if name in _UNGUARDED or is_dunder(name):
                return name
    return None
