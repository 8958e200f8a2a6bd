"""The request to an architect that writes scripts.

It is a pure function of the requirements and the feedback, ordered from what never changes to what changes with each
attempt, so that the journal can reuse it and a provider can cache its start.

Some of it is advice, which may change while the job does not: the system prompt and the workflows with each version
of metaflow, and the profile with each row. A request that has been answered, and differs only in its advice, is
therefore made again word for word, and the journal answers it.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from metaflow import prompt_files
from metaflow.architect.requirements import Feedback, GrantedTool, Requirements
from metaflow.data import preview
from metaflow.data.previews import image_items, profile
from metaflow.images.formats import has_ocr
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import with_context

_LINE_TOKENS = 150
_ERROR_TOKENS = 2000
_GATE_TOKENS = 8000
_DESCRIPTION_TOKENS = 250


def script_request(
    requirements: Requirements, feedback: Sequence[Feedback], closing: Sequence[str] = ()
) -> dict[str, Any]:
    """The arguments for `agent()`. `closing` are further paragraphs."""
    wording = prompt_files.table("architect/request.toml")
    models = wording["models"].format(
        names=", ".join(json.dumps(name) for name in requirements.models if name != "architect")
    )
    tools = "\n".join(_tool_line(tool) for tool in sorted(requirements.tools, key=lambda tool: tool.name))
    tools = with_context(wording["tools"], {"tools": tools}) if tools else wording["no_tools"]
    if requirements.staged:
        tools = _joined(tools, prompt_files.read("architect/staging.md").strip())
    inputs = wording["no_inputs"]
    if requirements.inputs:
        inputs = with_context(wording["inputs"], {"inputs": preview(requirements.inputs)})
    if image_items(requirements.inputs):
        inputs = _joined(inputs, f"{wording['images']} {wording['ocr' if has_ocr() else 'no_ocr']}")
    result = wording["wants"][requirements.wants or "anything"]
    if requirements.schema is not None:
        result = with_context(wording["schema"], {"schema": requirements.schema})
    rewrite = _rewrite_parts(feedback, wording["rewrite"]) if feedback else ()
    given = _joined(tools, inputs)
    wanted = _joined(result, wording["goal"].format(goal=requirements.goal), *rewrite, *closing)
    for request in requirements.answered:
        if (asked := request["prompt"]).startswith(models) and given in asked and asked.endswith(f"\n\n{wanted}"):
            return {"system": request["system"], "prompt": asked}
    workflows = "\n".join(f"- {name}: {_one_line(about)}" for name, about in sorted(requirements.workflows.items()))
    workflows = with_context(wording["workflows"], {"workflows": workflows}) if workflows else wording["no_workflows"]
    columns = profile(requirements.inputs)
    columns = columns and with_context(wording["profile"], {"profile": columns})
    savings = wording["prefer_classify"] if requirements.prefers_classify else ""
    return {"system": system_prompt(), "prompt": _joined(models, workflows, given, columns, savings, wanted)}


@cache
def system_prompt() -> str:
    paths = sorted((prompt_files.ROOT / "examples").glob("*.py"))
    examples = [f"```python\n{prompt_files.read(f'examples/{path.name}')}```" for path in paths]
    sections = [prompt_files.read(f"architect/{name}.md").strip() for name in ("script", "named-agents")]
    return "\n\n".join([*sections, "# Examples", *examples])


def open_problems(feedback: Sequence[Feedback]) -> tuple[str, list[Feedback]]:
    """The newest script, and what is wrong with it or with the replies since. Older problems have been fixed."""
    # A repeat may differ from the script that failed in its comments, and its line numbers with them.
    newest = max((n for n, each in enumerate(feedback) if each.source and each.kind != "repeat"), default=-1)
    source = feedback[newest].source if newest >= 0 else ""
    found = [each for n, each in enumerate(feedback) if n > newest or (source and each.source == source)]
    return source, list(dict.fromkeys(each for each in found if each.kind not in ("remark", "result")))


def _rewrite_parts(feedback: Sequence[Feedback], wording: dict[str, str]) -> list[str]:
    source, problems = open_problems(feedback)
    parts = [with_context(wording["script"], {"script": source})] if source else []
    samples = [each.text for each in feedback if each.kind == "result"]
    parts += [with_context(wording["result"], {"result": sample}) for sample in samples[-1:]]
    parts += [wording["remark"].format(remark=each.text) for each in feedback if each.kind == "remark"]
    for each in problems:
        lines = "\n".join(clip(line, _LINE_TOKENS) for line in each.text.splitlines())
        error = clip(lines, _GATE_TOKENS if each.kind == "gate" else _ERROR_TOKENS)
        parts.append(with_context(wording[each.kind if each.source else "none"], {"error": error}))
    return [*parts, wording["again" if source else "anew"].format(attempt=len(feedback) + 1)]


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


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
