"""Drives a real child with a host that answers everything at once."""

import json
from dataclasses import dataclass, field

import pytest

from metaflow.errors import ScriptError

NOW = 1_700_000_000.0
USAGE = {"input_tokens": 1, "output_tokens": 1}
RECORD = {"title": "t", "score": 3}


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
