import json
from pathlib import Path

import metaflow


async def steps(probe):
    """The first word of each phase of the start."""
    assert (await probe.ask("hi"))["text"] == "hi"
    assert "expect weak answers" in probe.notes[0]
    return [each.split()[0] for each in probe.notes[1:] if not each.endswith("so far")]


def loaded():
    return [json.loads(line) for line in Path("loaded.jsonl").read_text().splitlines()]


def requests_sent():
    return [json.loads(line) for line in Path("requests.jsonl").read_text().splitlines()]


def will_reply(*replies):
    """None is a reply that repeats one word for ever."""
    Path("replies.json").write_text(json.dumps(replies))


def run_script(script, **options):
    return metaflow.execute(script, model="local/./tiny", allow_weak_sandbox=True, **options)
