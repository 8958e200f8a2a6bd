"""The agents of a trusted Python file."""

import sys
import traceback
import types
from pathlib import Path

import metaflow
from metaflow.data import read_text
from metaflow.errors import UsageError

_MODULE = "metaflow_studio_agents"


def load_agents(file: str) -> "dict[str, metaflow.Agent]":
    """Import the file, and give its module-level agents by name, with those that delegate first."""
    path, source = Path(file).absolute(), read_text(file)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)  # pydantic looks annotations up there
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))  # as `python FILE` would
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(
            f"{file}{where}: {type(error).__name__}: {error}. --agents takes a Python program that can be imported, "
            "not a script for the sandbox."
        ) from None
    agents = dict.fromkeys(each for each in vars(module).values() if isinstance(each, metaflow.Agent))
    named = {each.name: each for each in sorted(agents, key=lambda each: not each.agents)}
    if not named:
        raise UsageError(f'{file} has no agent. Define one at its top level: helper = metaflow.Agent("helper").')
    if len(named) < len(agents):
        raise UsageError(f"Two agents of {file} have the same name. Rename one.")
    return named
