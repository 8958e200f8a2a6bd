"""Start-up and collector settings for a process that is metaflow's own. A library must not do this to its host.

Two thirds of `import openai` builds response classes, which raw requests never use. So the body of each package
below runs only when it is asked for a name that none of its submodules can give. Everything stays reachable.
"""

import gc
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

_SHORTCUTS = {
    "openai": {
        "AsyncOpenAI": "_client",
        "DefaultAioHttpClient": "_base_client",
        "APIConnectionError": "_exceptions",
        "APIStatusError": "_exceptions",
        "omit": "_types",
        "__version__": "_version",
    },
    "openai.lib": {},
    "openai.types": {},
    "openai.types.shared": {},
}


def tune_process() -> None:
    # Imports and inputs make many objects and little garbage. At the default of 700, a tenth of the time goes here.
    gc.set_threshold(50_000, 20, 100)
    if "openai" not in sys.modules:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name not in _SHORTCUTS or (real := PathFinder.find_spec(name, path)) is None:
            return None
        return ModuleSpec(name, _Late(real), origin=real.origin, is_package=True)  # type: ignore[arg-type]


class _Late:
    def __init__(self, real: ModuleSpec) -> None:
        self._real = real

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return module_from_spec(self._real)

    def exec_module(self, module: ModuleType) -> None:
        package = module.__name__
        module.__spec__ = self._real

        def find(name: str) -> Any:
            with suppress(ImportError, AttributeError):  # another version of the SDK may keep it elsewhere
                if home := _SHORTCUTS[package].get(name):
                    return getattr(import_module(f"{package}.{home}"), name)
            if name != "__init__" and PathFinder.find_spec(f"{package}.{name}", module.__path__):
                return import_module(f"{package}.{name}")
            del module.__getattr__
            self._real.loader.exec_module(module)  # type: ignore[union-attr]
            return getattr(module, name)

        module.__getattr__ = find  # type: ignore[method-assign]
