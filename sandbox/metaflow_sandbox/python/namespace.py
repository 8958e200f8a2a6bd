"""What a script finds around it: builtins, the language's names and modules, made afresh for each run."""

import asyncio
import builtins
import io
import math
import random
import sys
from collections.abc import Coroutine, Mapping
from types import CodeType, FrameType, MappingProxyType, ModuleType
from typing import Any, NoReturn, Protocol

from metaflow_sandbox.language.names import NAMES
from metaflow_sandbox.python import clock, guards, modules
from metaflow_sandbox.python.allowed import BUILTINS, MODULES
from metaflow_sandbox.python.compiler import TOP_LEVEL
from metaflow_sandbox.wire import Json


class Services(Protocol):
    def note(self, note: Json) -> None: ...
    def sleep(self, seconds: float) -> None: ...
    def out_of_memory(self, error: BaseException) -> NoReturn: ...


class Namespace:
    def __init__(self, order: Json, services: Services, loop: asyncio.AbstractEventLoop) -> None:
        self.returned: int | None = None
        """The line of the top-level `return`, once it has run."""
        self._services = services
        self._language = NAMES | {name: order[name] for name in modules.RUN_NAMES}
        self._facades: dict[str, ModuleType] = {}
        self._module = ModuleType("__main__")
        random.seed(order["seed"])
        clock.reset(order["now"], loop.time)
        guards.own_types.clear()

    def start(self, code: CodeType) -> Coroutine[Any, Any, Any]:
        names = vars(self._module)
        names.update(self._language, __builtins__=self._builtins())
        sys.modules["__main__"] = self._module  # where pydantic, dataclasses and typing look up a class's names
        exec(code, names)
        coroutine: Coroutine[Any, Any, Any] = names.pop(TOP_LEVEL)()
        return coroutine

    def _builtins(self) -> dict[str, Any]:
        return {name: getattr(builtins, name) for name in (*BUILTINS, "__build_class__")} | {
            "__import__": self._import,
            "print": self._print,
            "getattr": guards.get_attribute,
            "setattr": guards.set_attribute,
            "delattr": guards.delete_attribute,
            "globals": lambda: _visible(vars(self._module)),
            "locals": lambda: _locals(sys._getframe(1)),
            "vars": lambda *of: vars(guards.owner(*of, "__dict__")) if of else _locals(sys._getframe(1)),
            "dir": lambda *of: dir(*of) if of else sorted(_locals(sys._getframe(1))),
            guards.OWNER: guards.owner,
            guards.READER: guards.reader,
            guards.TYPE: type,
            guards.OWN_TYPES: guards.own_types,
            guards.CAUGHT: self._caught,
            guards.RETURN: self._return,
        }

    def _import(self, name: str, _globals: Any = None, _locals: Any = None, names: Any = (), level: int = 0) -> Any:
        if names == []:  # C code, such as strptime's, which then takes the real module from sys.modules
            __import__(name)
            return None
        return self._facade(name if names else name.partition(".")[0])

    def _facade(self, name: str) -> ModuleType:
        if name not in MODULES:
            guards.refuse(f"`{name}` cannot be imported")
        if name not in self._facades:
            own = {"metaflow": self._language, "time": {"sleep": self._sleep}}.get(name, {})
            if name == "collections":
                own = {"abc": self._facade("collections.abc")}
            self._facades[name] = modules.facade(name, own)
        return self._facades[name]

    def _print(self, *values: object, file: Any = None, flush: bool = False, **style: Any) -> None:
        if file is not None:
            print(*values, file=file, flush=flush, **style)
            return
        print(*values, file=(text := io.StringIO()), **style)
        self._services.note({"type": "print", "text": text.getvalue().removesuffix("\n")})

    def _sleep(self, seconds: float, /) -> None:
        if not 0 <= seconds < math.inf:
            raise ValueError("sleep length must be non-negative")
        if seconds:
            self._services.sleep(seconds)

    def _caught(self) -> None:
        """Opens each broad `except`: the memory limit is not the script's to handle."""
        if isinstance(error := sys.exception(), MemoryError):
            self._services.out_of_memory(error)

    def _return(self, value: Any) -> Any:
        self.returned = sys._getframe(1).f_lineno
        return value


def _locals(frame: FrameType) -> Mapping[str, Any]:
    return _visible(frame.f_globals if frame.f_code.co_name == TOP_LEVEL else frame.f_locals)


def _visible(names: Mapping[str, Any]) -> Mapping[str, Any]:
    """Read-only, so that a write fails where it would otherwise be lost."""
    return MappingProxyType({name: value for name, value in names.items() if name != "__builtins__"})
