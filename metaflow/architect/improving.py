"""Asks the architect to improve a script, given the eval cases that it fails."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from metaflow import prompt_files
from metaflow.architect.codegen import literal
from metaflow.architect.extraction import extract_script
from metaflow.architect.requirements import Requirements
from metaflow.architect.script_prompt import script_request
from metaflow.errors import ScriptError
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.errors import StepError
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import with_context

_MAX_CASES, _VALUE_TOKENS = 12, 400
_SMALL_MODEL_CASES, _SMALL_MODEL_TOKENS = 5, 30
_FACTS = ("expected", "output", "error", "reason")
_INSTRUCTION = {
    "type": "object",
    "properties": {"instruction": {"type": "string", "minLength": 1, "maxLength": 400}},
    "required": ["instruction"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Evidence:
    """A script's eval results, as the architect is shown them."""

    source: str
    score: float
    cases: int
    scorer: str
    round: int
    failures: Sequence[Mapping[str, Any]]
    """Each has `inputs`, and whichever of `expected`, `output`, `error` and `reason` there are."""
    tried: Sequence[tuple[str, str]]
    """Rewrites that did no better, and what became of each."""


async def improve_script(evidence: Evidence, requirements: Requirements, remarks: Sequence[str]) -> str:
    """Raises ScriptError(kind="NoScript") if the reply is of no use."""
    wording = prompt_files.table("evals/improve.toml")
    remark_lines = [wording["remark"].format(remark=each) for each in remarks]
    try:
        if requirements.writes == "plan":
            return await _reword(evidence, remark_lines, wording["instruction"])
        requirements = replace(requirements, goal=requirements.goal or wording["no_goal"])
        request = script_request(requirements, (), _evidence_parts(evidence, remark_lines, wording))
        return extract_script(await agent(**request, model="architect", name="architect"))
    except StepError as error:
        raise ScriptError(f"no usable rewrite from the {error}", kind="NoScript") from None


def _evidence_parts(evidence: Evidence, remarks: list[str], all_wording: dict[str, Any]) -> list[str]:
    wording, scoring = all_wording["script"], all_wording["scoring"][evidence.scorer]
    opening = wording["script"].format(score=evidence.score, cases=evidence.cases, scoring=scoring)
    failures = {
        f"case {n}": _describe_failure(each, _VALUE_TOKENS)
        for n, each in enumerate(_failures_to_show(evidence, _MAX_CASES), 1)
    }
    tried = {
        f"rewrite {n}": f"{source}\n# {clip(outcome, 300)}"
        for n, (source, outcome) in enumerate(evidence.tried[-2:], 1)
    }
    return [
        with_context(opening, {"script": evidence.source}),
        with_context(wording["failures"], failures),
        *([with_context(wording["tried"], tried)] if tried else ()),
        *remarks,
        wording["ask"].format(round=evidence.round),
    ]


def _failures_to_show(evidence: Evidence, most: int) -> list[Mapping[str, Any]]:
    """If there are too many failures to show, each round shows the next ones."""
    failures = list(evidence.failures)
    start = (evidence.round - 1) * most % len(failures) if len(failures) > most else 0
    return (failures[start:] + failures[:start])[:most]


def _describe_failure(failure: Mapping[str, Any], tokens: int) -> str:
    values = {f"inputs[{name!r}]": value for name, value in list(failure["inputs"].items())[:20]}
    values |= {name: value for name, value in failure.items() if name != "inputs"}
    return "\n".join(f"{name}: {clip(value, tokens)}" for name, value in values.items())


async def _reword(evidence: Evidence, remarks: list[str], wording: dict[str, str]) -> str:
    """A small architect cannot rewrite a script, so each round it rewords one of the script's prompts."""
    prompts = _prompts(evidence.source)
    if not prompts:
        problem = "a small architect only rewords prompts, and this script gives none to agent() or Agent(system=)"
        raise ScriptError(f"{problem}: name a stronger one with --architect", kind="NoScript")
    node = prompts[-1 - (evidence.round - 1) % len(prompts)]  # the last step first, since it gives the result
    code = ast.get_source_segment(evidence.source, node) or ""
    current = node.value if isinstance(node, ast.Constant) else code
    cases = "\n".join(_one_line(each, wording) for each in _failures_to_show(evidence, _SMALL_MODEL_CASES))
    parts = [wording["example"], *remarks, wording["question"].format(instruction=clip(current, 300), cases=cases)]
    temperature = min(0.4 * len(evidence.tried), 1.0)  # asked the same way again, a small model repeats itself
    options: dict[str, Any] = {
        "schema": _INSTRUCTION,
        "temperature": temperature,
        "model": "architect",
        "name": "architect",
    }
    text = (await agent("\n\n".join(parts), system=wording["system"], **options))["instruction"].strip()
    # A prompt that the script builds holds its data, so it stays and the new words follow it.
    new = literal(text) if isinstance(node, ast.Constant) else f"({code}) + " + literal(f"\n\n{text}")
    return _replaced(evidence.source, node, new)


def _one_line(failure: Mapping[str, Any], wording: dict[str, str]) -> str:
    def short(value: Any) -> str:
        return " ".join(clip(value, _SMALL_MODEL_TOKENS).split())

    facts = [wording[name].format(**{name: short(failure[name])}) for name in _FACTS if name in failure]
    return " ".join([wording["case"].format(inputs=" ".join(map(short, list(failure["inputs"].values())[:4]))), *facts])


def _prompts(source: str) -> list[ast.expr]:
    found = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("agent"), [prompt, *_]) if not isinstance(prompt, ast.Starred):
                found.append(prompt)
            case ast.Call(ast.Name("agent"), _, keywords):
                found += [each.value for each in keywords if each.arg == "prompt"]
            case ast.Call(ast.Name("Agent"), _, keywords):
                found += [k.value for k in keywords if k.arg == "system" and isinstance(k.value, ast.Constant)]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _replaced(source: str, node: ast.expr, code: str) -> str:
    data = source.encode()  # a node's columns count bytes
    starts = [0, *(match.end() for match in re.finditer(rb"\r\n|[\r\n]", data))]
    start = starts[node.lineno - 1] + node.col_offset
    end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
    return (data[:start] + code.encode() + data[end:]).decode()
