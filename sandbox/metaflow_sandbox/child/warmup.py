"""No file can be opened once the jail is locked, so every module that a script could need is fetched before.

Most scripts need few of them. Those written in Python are only read, and run when something first imports them.
"""

import codecs
import encodings.aliases
import importlib
import importlib.util
import os
import pkgutil
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

from metaflow_sandbox.python.allowed import IMPORTABLE
from metaflow_sandbox.python.guards import refuse

_CODECS = (
    "ascii latin_1 cp1252 cp437 utf_8_sig utf_16 utf_16_le utf_16_be utf_32 utf_32_le utf_32_be idna punycode "
    "gbk gb2312 gb18030"
)
_NEEDED_BY_THOSE = (
    "_csv _statistics _strptime calendar locale _locale numbers stringprep colorsys pprint jsonschema_rs "
    "encodings.unicode_escape encodings.raw_unicode_escape _codecs_cn _multibytecodec binascii ipaddress _pylong"
)
_PACKAGES = ("pydantic", "pydantic._internal", "pydantic.deprecated", "pydantic.plugin", "metaflow_sandbox.language")
_NEVER = ("pydantic.v1", "pydantic.mypy", "pydantic.experimental")


class _Shelf:
    """A finder and loader for code that has been read already."""

    def __init__(self) -> None:
        self.held: dict[str, tuple[ModuleSpec, CodeType]] = {}

    def add(self, name: str) -> None:
        if name in sys.modules or (spec := importlib.util.find_spec(name)) is None:
            return
        plain = isinstance(spec.loader, SourceFileLoader) and spec.submodule_search_locations is None
        if plain and (code := spec.loader.get_code(name)):  # type: ignore[union-attr]
            spec.loader = self  # type: ignore[assignment]
            self.held[name] = spec, code
        else:
            importlib.import_module(name)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self.held[name][0] if name in self.held else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.held[module.__name__][1], vars(module))


def _refuse_codec(name: str) -> None:
    """Asked last. An unknown name stays a LookupError; one that CPython would have loaded from a file is not that."""
    name, aliases = encodings.normalize_encoding(name), encodings.aliases.aliases
    if name in aliases or name in aliases.values():
        refuse(f"the encoding `{name}` is not available in a script: use UTF-8. Input files are decoded already")


def warm_up() -> None:
    shelf = _Shelf()
    names = [
        *sorted(IMPORTABLE - {"metaflow"}),
        *_NEEDED_BY_THOSE.split(),
        *(f"encodings.{name}" for name in _CODECS.split()),
    ]
    for package in _PACKAGES:
        found = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
        names += [module.name for module in found if module.name not in _NEVER]
    for name in names:
        shelf.add(name)
    sys.meta_path.insert(0, shelf)
    sys.modules["pickle"] = ModuleType("pickle")  # pydantic's parse_raw imports it, and the real one can run anything
    codecs.register(_refuse_codec)

    from pydantic import BaseModel

    class Throwaway(BaseModel):
        """Building a model imports what pydantic needs for any other."""

        field: list[int]

    Throwaway.model_json_schema()
    with suppress(ValueError):
        importlib.import_module("hashlib").sha256(b"").digest()  # OpenSSL reads its settings on first use
    os.environ.clear()
    if sys.platform != "win32":
        os.putenv("TZ", "UTC0")  # C reads it each time, and would look for /etc/localtime without it
