"""SmolLM2-135M behind llama.cpp's server and in the embedded engine. It is weak, so only easy things are asked."""

import asyncio
import os
import signal

import pytest

from metaflow.models import ModelCatalog
from metaflow.models.embedded.engine import stop_engines
from metaflow.models.wire.chat import CONTENT_BLOCKS
from metaflow.models.wire.tool_calls import function_call
from metaflow.settings.definitions import Settings
from tests import real_server
from tests.models.helpers import KEY, WEATHER, ModelProbe, Screen, after_tools

pytestmark = [pytest.mark.real_model, pytest.mark.anyio]
FRANCE = "What is the capital of France?"
embedded_only = pytest.mark.parametrize("served", ["embedded"], indirect=True)


@pytest.fixture(scope="module")
def llama_url():
    real_server.require(real_server.server_missing())
    with real_server.llama_server() as url:
        yield url


@pytest.fixture(scope="module", params=["llama.cpp", "llama.cpp as Anthropic", "embedded"])
def served(request):
    if request.param == "embedded":
        real_server.require(real_server.embedded_missing())
        yield Settings(model=f"local/{real_server.repo()}")
        stop_engines()
    elif request.param == "llama.cpp":
        yield Settings(model="openai/smol", env={"OPENAI_BASE_URL": request.getfixturevalue("llama_url")})
    else:
        env = {"ANTHROPIC_BASE_URL": request.getfixturevalue("llama_url"), "ANTHROPIC_API_KEY": KEY}
        yield Settings(model="anthropic/smol", env=env)


@pytest.fixture
async def real(served):
    notes = []
    models = ModelCatalog(served, lambda text, progress=None: notes.append(text))
    yield ModelProbe(models.get("small"), notes)
    await models.aclose()


async def test_it_answers_as_it_streams_and_counts_its_tokens(real):
    screen = Screen()
    answer = await real.ask(FRANCE, temperature=0, max_tokens=60, screen=screen)
    assert "Paris" in answer["text"] or real.model.name.startswith("anthropic/")  # that API takes no temperature
    assert not any("chat completions" in each for each in real.notes)
    assert (screen.text, screen.retries) == (answer["text"], [])
    assert len(screen.pieces) > 1
    usage = answer["usage"]
    assert (usage.input_tokens > 10, usage.output_tokens > 1, usage.estimated) == (True, True, False)
    assert real.model.embedded == any("expect weak answers" in each for each in real.notes)


async def test_parallel_calls_each_keep_to_their_own_schema(real):
    def schema(n):
        fields = {"id": {"const": n}, "mood": {"enum": ["good", "bad"]}}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    answers = await asyncio.gather(*(real.ask("Rate: " + "fine " * n, schema(n), max_tokens=60) for n in range(4)))
    assert [each["value"]["id"] for each in answers] == [0, 1, 2, 3]


@pytest.mark.parametrize("served", ["llama.cpp", "embedded"], indirect=True)  # Anthropic takes no bounds on a list
async def test_a_list_as_the_whole_answer(real):
    colours = {"type": "array", "items": {"enum": ["red", "blue"]}, "minItems": 2, "maxItems": 2}
    assert len((await real.ask("Name two colours.", colours, max_tokens=60))["value"]) == 2


async def test_a_cut_off_reply_is_named(real):
    answer = await real.ask("Write a long story.", temperature=0, max_tokens=4)
    assert (answer["problem"]["kind"], answer["usage"].output_tokens) == ("truncated", 4)


async def test_an_overflow_is_named(real):
    assert (await real.ask("word " * 10_000, max_tokens=4))["problem"]["kind"] == "overflow"


@pytest.mark.parametrize("served", ["llama.cpp as Anthropic"], indirect=True)
async def test_the_messages_api_takes_a_tool_history_with_thinking(real):
    call = function_call("call_0", "sky_weather", '{"city": "Oslo"}')
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": ""}]
    message = {"role": "assistant", "content": None, "tool_calls": [call], CONTENT_BLOCKS: blocks}
    history = after_tools({"message": message, "tool_calls": [call]})
    answer = await real.ask(history, tools=[WEATHER], final=True, max_tokens=4)
    assert (answer["usage"].output_tokens > 0, answer["usage"].estimated, real.notes) == (True, False, [])


@embedded_only
async def test_a_tool_is_called_and_its_result_is_used(real):
    prompt, sky = "Use the tool sky.weather for the city Oslo.", {"enum": ["sunny", "rainy"]}
    tools = [WEATHER | {"parameters": WEATHER["parameters"] | {"properties": {"city": {"enum": ["Oslo", "Rome"]}}}}]
    first = await real.ask(prompt, tools=tools, temperature=0, max_tokens=60)
    assert [(each["name"], each["arguments"]) for each in first["tool_calls"]] == [("sky.weather", {"city": "Oslo"})]
    last = await real.ask(after_tools(first, "sunny", prompt), sky, tools=tools, final=True, temperature=0)
    assert last["value"] == "sunny"


@embedded_only
async def test_an_engine_that_is_killed_in_a_reply_is_started_again(real):
    screen = Screen()
    call = asyncio.create_task(real.ask("Write a long story.", temperature=0, max_tokens=60, screen=screen))
    while not (screen.pieces or call.done()):
        await asyncio.sleep(0.001)
    told = len(real.notes)
    os.kill(real.model._engine.pid, signal.SIGKILL)
    assert (await call)["text"] == screen.text
    assert ["its process ended" in each for each in screen.retries] == [True]
    assert [each.split()[0] for each in real.notes[told:]] == ["Loading", "Loading"]  # from the weights that it kept


async def test_the_embedded_engine_runs_a_gguf_file():
    real_server.require(real_server.embedded_missing())
    models = ModelCatalog(Settings(model=f"local/{real_server.gguf_file('135M')}"), lambda *_: None)
    try:
        answer = await ModelProbe(models.get("small"), []).ask(FRANCE, temperature=0, max_tokens=30)
    finally:
        stop_engines()
    assert "Paris" in answer["text"]
