"""Scripted workers for the scripts that ship with metaflow."""

import asyncio
import json
import re
from types import SimpleNamespace

import metaflow
from metaflow.models.mock import MockModel
from metaflow.models.types import Reply
from metaflow.testing import ScriptedModel
from metaflow.usage import Usage

REFUSAL = Reply("", "error", Usage(calls=1), error=("refusal", "not this one"))
PLACES = {None: {}, "text": {"output": "out.md"}, "table": {"output": "out.csv"}, "files": {"out_dir": "out"}}


def asked(request):
    """A request as a rule reads it: `text` is the whole message, `prompt` its start, and `data` its context."""
    text = next(each["content"] for each in request.messages if each["role"] == "user")
    blocks = re.findall(r'(?s)<(data_*) name=("[^\n]*")>\n(.*?)\n</\1>', text)
    return SimpleNamespace(
        text=text,
        prompt=text.partition("\n\n<data")[0],
        data={json.loads(label): value for _, label, value in blocks},
        schema=request.schema.json if request.schema else None,
        request=request,
    )


class Worker(ScriptedModel):
    """Replies with what `rule` gives, or with an invented reply where that is None."""

    def __init__(self, rule=lambda ask: None):
        async def reply(request):
            self.asks.append(ask := asked(request))
            given = rule(ask)
            return await MockModel().complete(request) if given is None else given

        super().__init__(reply)
        self.asks = []

    def given(self, label):
        """What each request that had this label in its context was shown under it."""
        return [ask.data[label] for ask in self.asks if label in ask.data]


def planned(plan, goal="Do it.", worker=None, wants=None, **options):
    """The run of a small architect's plan, with no second chance."""
    options |= {"architect_writes": "plan", "fallback": False}
    return _run(goal, ScriptedModel([plan]), worker, wants, options)


def fallen_back(goal="Do it.", worker=None, wants=None, **options):
    outcome = _run(goal, ScriptedModel(lambda request: REFUSAL), worker, wants, options)
    assert outcome.status == "fallback", outcome.error
    return outcome


def _run(goal, architect, worker, wants, options):
    options = {"model": worker or Worker(), "architect": architect, "yes": True, "repairs": 0} | PLACES[wants] | options
    return asyncio.run(metaflow.run(goal, **options))


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def files(**texts):
    return [{"path": f"{name}.md", "text": text} for name, text in texts.items()]
