"""The embedded engine's process, with a stand-in for mistral.rs itself."""

import asyncio
import json
from pathlib import Path

import pytest

from metaflow import events
from metaflow.errors import ProviderError
from metaflow.models.embedded.engine import EngineProcess
from tests.models.embedded.helpers import requests_sent, run_script
from tests.models.helpers import Screen, user

pytestmark = pytest.mark.anyio


async def test_an_unknown_finish_reason_fails_the_step(start):
    assert "finish reason: canceled" in (await start().ask("be cancelled"))["problem"]["message"]


async def test_parallel_streams_are_not_mixed(start):
    probe, screens = start(), {f"reply 中 {n}": Screen() for n in range(30)}
    answers = await asyncio.gather(*(probe.ask(text, screen=screen) for text, screen in screens.items()))
    assert [each["text"] for each in answers] == [each.text for each in screens.values()] == list(screens)
    assert (answers[0]["usage"].cost, probe.model.context_window()) == (0, 2048)


async def test_a_reply_always_has_a_cap(start):
    sent = json.loads((await start().ask("show the request", temperature=0))["text"])
    assert (sent["max_tokens"], sent["temperature"]) == (1024, 0)
    assert json.loads((await start().ask("show the request", max_tokens=7))["text"])["max_tokens"] == 7


async def test_a_template_with_no_system_role(start):
    answer = await start().ask([{"role": "system", "content": "Be brief."}, user("hi")])
    assert answer["text"] == "Be brief.\n\nhi"


async def test_the_deadline_stops_the_engines_work_too(start):
    with pytest.raises(ProviderError, match="raise --call-timeout"):
        await start(call_timeout=1).ask("go on for ever")
    async with asyncio.timeout(30):
        while not Path("dropped").exists():
            await asyncio.sleep(0.01)


async def test_an_engine_that_keeps_dying_is_a_provider_error(start):
    probe = start()
    with pytest.raises(ProviderError, match="ended with status 9"):
        await probe.ask("die")
    assert (await probe.ask("hi"))["text"] == "hi"


async def test_the_start_that_a_fan_out_shares_is_read_once_and_alone(start):
    probe, shared = start(), "Read this with care. " * 20
    await asyncio.gather(probe.ask("read slowly"), *(probe.ask(f"{shared}{end}") for end in ("north", "south", "east")))
    await asyncio.gather(*(probe.ask(f"{shared}{end}") for end in ("up", "down")))
    short = [each["messages"] for each in requests_sent() if each["max_tokens"] == 1]
    assert short == [[user(shared)]]


def execute(prompt, **options):
    return run_script(f"return await agent({prompt!r})\n", **options)


@pytest.mark.parametrize("kind", [KeyError, TimeoutError])
async def test_a_listeners_bug_is_not_taken_for_the_engines_failure(start, kind):
    heard = []

    def listen(event):
        if isinstance(event, events.TextDelta):
            heard.append(event)
            raise kind("injected")

    with pytest.raises(kind, match="injected"):
        await execute("hi", stream="all", on_event=listen)
    assert len(heard) == 1


@pytest.mark.parametrize("kind", [KeyError, ValueError, OSError])
async def test_a_bug_in_the_thread_that_reads_the_engine_is_raised_as_itself(start, monkeypatch, kind):
    dispatch, texts = EngineProcess._dispatch, []

    def broken(engine, message):
        if "text" in message:
            texts.append(message)
            raise kind("injected")
        dispatch(engine, message)

    monkeypatch.setattr(EngineProcess, "_dispatch", broken)
    with pytest.raises(kind, match="injected"):
        await execute("hi")
    assert len(texts) == 1


async def test_a_bug_in_the_engines_process_is_raised_with_its_traceback(start):
    with pytest.raises(RuntimeError, match=r"(?s)Traceback.*AttributeError.*choices"):
        await execute("be another version")


async def test_the_engine_ends_with_its_owners_pipe(start):
    probe = start()
    await probe.ask()
    process = probe.model._engine._process
    process.stdin.close()
    assert await asyncio.to_thread(process.wait, 30) == 0
