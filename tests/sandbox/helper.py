"""Drives a real child with a host that answers everything at once."""

import json
import re
from dataclasses import dataclass, field

import pytest

from metaflow.errors import ScriptError
from tests.sandbox.reference import RECORD

NOW = 1_700_000_000.0
USAGE = {"input_tokens": 1, "output_tokens": 1}


@dataclass
class Played:
    value: object = None
    frames: list = field(default_factory=list)

    def of(self, kind):
        return [frame for frame in self.frames if frame["type"] == kind]

    @property
    def printed(self):
        return [frame["note"]["text"] for frame in self.of("note") if frame["note"]["type"] == "print"]


def reply(effect):
    if effect["kind"] == "timer":
        return {}
    if effect.get("schema"):
        return {"text": json.dumps(RECORD), "value": RECORD, "usage": USAGE}
    return {"text": f"re: {effect['messages'][-1]['content']}", "usage": USAGE}


async def play(box, source, *, played=None, **order):
    """Models answer before timers do, and timers ring shortest first, whenever the script can go no further."""
    played, timers = played or Played(), {}
    box.start(source, **{"now": NOW} | order)
    while True:
        for frame in await box.receive():
            played.frames.append(frame)
            if frame["type"] == "result":
                played.value = frame["value"]
                return played
            if frame["type"] == "cancel":
                timers.pop(frame["id"], None)
            elif frame["type"] == "effect" and frame["effect"]["kind"] == "timer":
                timers[frame["id"]] = frame["effect"]["seconds"]
            elif frame["type"] == "effect":
                box.answer(frame["id"], reply(frame["effect"]))
        if box.idle:
            number = min(timers, key=timers.get)
            del timers[number]
            box.answer(number, {})


async def value_of(box, source, **order):
    return (await play(box, source, **order)).value


async def fault_of(box, source, **order):
    with pytest.raises(ScriptError) as caught:
        await play(box, source, **order)
    return caught.value


def snippets(path):
    """By title, from a file in which each starts with `## title`."""
    parts = re.split(r"^## (.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    assert len(set(parts[::2])) == len(parts[::2]), "a title is used twice"
    return dict(zip(parts[::2], parts[1::2], strict=True))


async def in_sandbox(box, source):
    """In the form that `reference.in_cpython` gives, and the error if there was one."""
    played, error = Played(), None
    try:
        end = await value_of(box, f"{source}\nreturn repr(globals().get('result'))", played=played)
    except ScriptError as caught:
        end, error = [caught.kind, caught.line], caught
    return {"printed": "".join(f"{text}\n" for text in played.printed).splitlines(), "end": end}, error
