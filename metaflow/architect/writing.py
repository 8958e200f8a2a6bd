"""The architect's one model call, for a first draft or a rewrite."""

from collections.abc import Sequence
from typing import Any

from metaflow.architect.brief import Brief, Setback
from metaflow.architect.compiler import compile_plan
from metaflow.architect.extraction import extract_script
from metaflow.architect.plan import plan_request
from metaflow.architect.request import script_request
from metaflow.errors import ScriptError
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.errors import StepError


async def write_script(brief: Brief, setbacks: Sequence[Setback] = ()) -> str:
    """A first draft, or with `setbacks` a rewrite. Raises ScriptError(kind="NoScript") if the reply is of no use."""
    request = plan_request if brief.writes == "plan" else script_request
    try:
        reply: Any = await agent(**request(brief, setbacks), model="architect", name="architect")
    except StepError as error:
        error.dismiss()  # it goes on as the ScriptError; a later draft that runs well is not partial for it
        raise ScriptError(f"no usable {brief.writes} from the {error}", kind="NoScript") from None
    if brief.writes == "plan":
        return compile_plan(reply, brief, remarks=[each.text for each in setbacks if each.kind == "remark"])
    return extract_script(reply)
