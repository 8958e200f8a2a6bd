"""Finding out about a script without running it for real. No model is needed, and nothing is stored."""

from dataclasses import replace
from typing import Any, Unpack

from metaflow import data
from metaflow.api.options import JobOptions, SettingOptions, StrPath, take_job
from metaflow.engine import briefing, signature, workflows
from metaflow.engine.boxes import Boxes
from metaflow.engine.creation import check_job
from metaflow.engine.rehearsal import Report, rehearse
from metaflow.engine.roster import Roster
from metaflow.engine.spec import Spec
from metaflow.outcome import Json
from metaflow.settings import load_settings
from metaflow.tools import open_toolbox


async def check(script: StrPath, *, goal: str | None = None, **options: Unpack[JobOptions]) -> Report:
    """Rehearse a script (its source, its file or a workflow's name) against invented answers."""
    given: dict[str, Any] = dict(options)
    inputs, fields = take_job(given)
    settings = load_settings(**given)
    source, _ = workflows.find_script(script, settings.folder)
    spec = Spec("exec", workflows.default_goal(source) if goal is None else goal, **fields)
    check_job(spec)
    models = Roster(settings)

    def find(name: str) -> str:
        return workflows.find(name, settings.folder).source

    async with Boxes(settings).take() as box, open_toolbox(settings) as toolbox:
        stage = briefing.stage_of(spec, settings, data.first(inputs, spec.first), models, toolbox.tools, find)
        return await rehearse(source, replace(stage, inputs_known=bool(inputs)), box)


async def input_schema(script: StrPath, **options: Unpack[SettingOptions]) -> Json:
    """The JSON Schema of what a script wants as `inputs`."""
    settings = load_settings(**dict[str, Any](options))
    return await signature.input_schema(workflows.find_script(script, settings.folder)[0], Boxes(settings))
