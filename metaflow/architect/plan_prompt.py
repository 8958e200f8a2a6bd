"""The request to a small architect, which fills in a JSON plan under constrained decoding.

A small model gets each choice wrong some of the time, so the plan has no field for anything that `--schema`, the
output's format or the inputs' kinds already decide. Nor does it have a task for the work on each item: a small model
would copy one from an example, so each item is given the goal itself.

As in script_prompt.py, a request that has been answered is made again word for word, so that new wording costs nothing.
"""

from collections.abc import Sequence

from metaflow import prompt_files
from metaflow.architect.input_splitting import splittable_inputs
from metaflow.architect.requirements import Feedback, Requirements
from metaflow.architect.result_list import result_list
from metaflow.architect.script_prompt import open_problems
from metaflow_sandbox.language.text import clip
from metaflow_sandbox.language.values import with_context
from metaflow_sandbox.types import Json

_MAX_STEPS = 8
_MAX_TASK_LENGTH = 300
REWRITE_KINDS = ("translate", "rewrite", "correct")
_KINDS = [*REWRITE_KINDS, "summarise", "review", "label", "extract", "answer"]
"""A small model cannot say whether a task rewrites its text, but it can pick the goal's verb."""
_MAX_TOOLS = 12
"""The most tools that are described. A plan can name any."""
_GOAL_TOKENS = 1000
_ROWS = {"type": "integer", "minimum": 1, "maximum": 200}
"""The plan sets a table's most rows from the goal, because a small model does not end a list by itself."""


def plan_request(requirements: Requirements, feedback: Sequence[Feedback]) -> Json:
    """The arguments for `agent()`."""
    wording, schema = prompt_files.table("architect/plan.toml"), plan_schema(requirements)
    fields = schema["properties"]
    family = wording["steps" if "steps" in fields else "items"]
    rules = " ".join([family["system"], *(family[name] for name in fields if name in family)])
    examples = prompt_files.plan_examples(family["examples"], fields)
    parts = [*_tools(requirements, wording), *_problem(feedback, wording), _question(requirements, feedback, wording)]
    job = "\n\n".join(parts)
    settings = {
        "schema": schema,
        # The temperature rises with each failure. At 0 a small model repeats its plan, whatever the feedback.
        "temperature": min(0.4 * sum(each.kind not in ("remark", "result") for each in feedback), 1.0),
    }
    for request in requirements.answered:
        same_job = request["resumed"] or request["prompt"].endswith(f"\n\n{job}")
        if same_job and all(request[name] == value for name, value in settings.items()):
            return {"system": request["system"], "prompt": request["prompt"], **settings}
    return {"system": rules, "prompt": f"{examples}\n\n{job}", **settings}


def plan_schema(requirements: Requirements) -> Json:
    found = splittable_inputs(requirements)
    tools = (
        {"tools": _list(_choice(sorted(tool.name for tool in requirements.tools)), 0, 3)} if requirements.tools else {}
    )
    columns = _list(_record({"name": _text(40), "choices": _list(_text(40), 0, 12)}), 1, 8)
    wants = "schema" if requirements.schema is not None else requirements.wants
    if not found:
        table = {"columns": columns, "rows": _ROWS} if wants == "table" else {}
        return _record({"steps": _steps(tools), **table})
    fields = {"input": _choice([each.name for each in found])} if len(found) > 1 else {}
    fields |= {"kind": _choice(_KINDS), **tools}
    may_be_rows = wants is None and found[0].kind in ("table", "list")
    if may_be_rows or (wants == "schema" and not (result_list(requirements) or {}).get("rows")):
        fields["then"] = _choice(["stop", "combine"])
    if wants == "table" or may_be_rows:
        fields["columns"] = columns
    return _record(fields)


def _steps(tools: Json) -> Json:
    """Left free, a small model may say that its first step uses earlier results, and then repeats that for the rest."""
    first, later = (
        _record(
            {
                "name": _text(24),
                "task": _text(_MAX_TASK_LENGTH),
                "uses_earlier_results": {"type": "boolean", **rule},
                **tools,
            }
        )
        for rule in ({"const": False}, {})
    )
    return _list(later, 1, _MAX_STEPS) | {"prefixItems": [first]}


def _record(fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _list(item: Json, least: int, most: int) -> Json:
    return {"type": "array", "items": item, **({"minItems": least} if least else {}), "maxItems": most}


def _choice(names: list[str]) -> Json:
    return {"type": "string", "enum": names}


def _text(longest: int) -> Json:
    return {"type": "string", "maxLength": longest}


def _tools(requirements: Requirements, wording: Json) -> list[str]:
    tools = sorted(requirements.tools, key=lambda tool: tool.name)[:_MAX_TOOLS]
    lines = [f"- {tool.name}: {clip(' '.join(tool.description.split()), 25)}" for tool in tools]
    return ["\n".join([wording["tools"], *lines])] if lines else []


def _problem(feedback: Sequence[Feedback], wording: Json) -> list[str]:
    _, problems = open_problems(feedback)
    if not problems:
        return []
    last_line = problems[-1].text.strip().rpartition("\n")[2]
    return [with_context(wording["problem"].format(attempt=len(feedback) + 1), {"error": clip(last_line, 60)})]


def _question(requirements: Requirements, feedback: Sequence[Feedback], wording: Json) -> str:
    remarks = [wording["remark"].format(remark=clip(each.text, 200)) for each in feedback if each.kind == "remark"]
    return " ".join([f"Goal: {clip(requirements.goal, _GOAL_TOKENS)}", *remarks]) + "\nPlan:"
