"""The request to an architect that writes scripts.

It is a pure function of the brief and the setbacks, ordered from what never changes to what changes with each
attempt, so that the journal can reuse it and a provider can cache its start.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from metaflow.architect import texts
from metaflow.architect.brief import Brief, GrantedTool, Setback
from metaflow.data import preview
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import with_context

_LINE_TOKENS = 150
_ERROR_TOKENS = 2000
_DESCRIPTION_TOKENS = 250


def script_request(brief: Brief, setbacks: Sequence[Setback]) -> dict[str, Any]:
    """The arguments for `agent()`."""
    notes = texts.table("architect/request.toml")
    workflows = "\n".join(f"- {name}: {_one_line(about)}" for name, about in sorted(brief.workflows.items()))
    tools = "\n".join(_tool_line(tool) for tool in sorted(brief.tools, key=lambda tool: tool.name))
    parts = [
        notes["models"].format(names=", ".join(json.dumps(name) for name in brief.models if name != "architect")),
        with_context(notes["workflows"], {"workflows": workflows}) if workflows else notes["no_workflows"],
        with_context(notes["tools"], {"tools": tools}) if tools else notes["no_tools"],
        with_context(notes["inputs"], {"inputs": preview(dict(brief.inputs))}) if brief.inputs else notes["no_inputs"],
        notes["wants"][brief.wants or "anything"]
        if brief.schema is None
        else with_context(notes["schema"], {"schema": brief.schema}),
        notes["goal"].format(goal=brief.goal),
        *(_rewrite_parts(setbacks, notes["rewrite"]) if setbacks else ()),
    ]
    return {"system": system_prompt(), "prompt": "\n\n".join(parts)}


@cache
def system_prompt() -> str:
    paths = sorted((texts.ROOT / "examples").glob("*.py"))
    examples = [f"```python\n{texts.read(f'examples/{path.name}')}```" for path in paths]
    sections = [texts.read(f"architect/{name}.md").strip() for name in ("script", "named-agents")]
    return "\n\n".join([*sections, "# Examples", *examples])


def open_problems(setbacks: Sequence[Setback]) -> tuple[str, list[Setback]]:
    """The newest script, and what is wrong with it or with the replies since. Older problems have been mended."""
    # A repeat may differ from the script that failed in its comments, and its line numbers with them.
    newest = max((n for n, each in enumerate(setbacks) if each.source and each.kind != "repeat"), default=-1)
    source = setbacks[newest].source if newest >= 0 else ""
    found = [each for n, each in enumerate(setbacks) if n > newest or (source and each.source == source)]
    return source, list(dict.fromkeys(each for each in found if each.kind != "remark"))


def _rewrite_parts(setbacks: Sequence[Setback], notes: dict[str, str]) -> list[str]:
    source, problems = open_problems(setbacks)
    parts = [with_context(notes["script"], {"script": source})] if source else []
    parts += [notes["remark"].format(remark=each.text) for each in setbacks if each.kind == "remark"]
    for each in problems:
        lines = "\n".join(clip(line, _LINE_TOKENS) for line in each.text.splitlines())
        parts.append(with_context(notes[each.kind if each.source else "none"], {"error": clip(lines, _ERROR_TOKENS)}))
    return [*parts, notes["again" if source else "anew"].format(attempt=len(setbacks) + 1)]


def _tool_line(tool: GrantedTool) -> str:
    facts = {
        "name": tool.name,
        "acts": tool.acts,
        "description": _one_line(tool.description),
        "parameters": dict(tool.parameters),
        "returns": tool.returns,
    }
    return json.dumps({name: value for name, value in facts.items() if value is not None}, ensure_ascii=False)


def _one_line(description: str) -> str:
    return clip(" ".join(description.split()), _DESCRIPTION_TOKENS)
