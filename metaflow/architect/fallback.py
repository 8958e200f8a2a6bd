"""The fallback: the fixed script that takes over when repairs run out."""

import ast
import re
from collections.abc import Iterable
from functools import cache

from metaflow import prompt_files
from metaflow.architect.input_splitting import piece_size, splittable_inputs
from metaflow.architect.requirements import Requirements
from metaflow.architect.result_list import result_list

_FALLBACK = "static/fallback.py"
_CONSTANT = re.compile(r"^([A-Z]+) = .*?(?=  # )", re.MULTILINE)


def fallback_source(requirements: Requirements) -> str:
    """The fixed script, with its constants set for these requirements."""
    found = splittable_inputs(requirements)
    constants = {
        "OVER": found[0].name if found else None,
        "WANTS": requirements.wants,
        "SCHEMA": requirements.schema,
        "LISTED": result_list(requirements),
        "TOOLS": sorted(tool.name for tool in requirements.tools if not tool.acts),
        "PIECE": piece_size(requirements),
        "BRIEFLY": f" {prompt_files.table('architect/plan.toml')['briefly']}" if requirements.writes == "plan" else "",
    }
    return _CONSTANT.sub(lambda line: f"{line[1]} = {constants[line[1]]!r}", prompt_files.read(_FALLBACK))


def helpers_for(code: str) -> list[str]:
    """The fallback's functions that `code` calls, and those that they call. A compiled plan carries copies."""
    functions, needed = _functions(), set[str]()
    names = _names_in([code])
    while new := names & functions.keys() - needed:
        needed |= new
        names = _names_in(functions[name] for name in new)
    return [source for name, source in functions.items() if name in needed]


def _names_in(pieces: Iterable[str]) -> set[str]:
    return {node.id for piece in pieces for node in ast.walk(ast.parse(piece)) if isinstance(node, ast.Name)}


@cache
def _functions() -> dict[str, str]:
    source = prompt_files.read(_FALLBACK)
    lines = source.splitlines()
    return {
        node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno])
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
