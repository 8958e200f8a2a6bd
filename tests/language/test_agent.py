import asyncio
import datetime
import json
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from metaflow.models.types import Reply
from metaflow.usage import Usage
from metaflow_sandbox.language import runtime
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.call import NotAwaited
from metaflow_sandbox.language.errors import SchemaError, StepError, ToolError
from metaflow_sandbox.language.named import Agent
from metaflow_sandbox.language.outside import ask, workflow
from metaflow_sandbox.language.tools import tool
from tests.language.stage import Stage, calls, seen


class City(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def capitalised(cls, value):
        if not value.istitle():
            raise ValueError("needs a capital")
        return value


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def test_the_model_sees_only_system_prompt_and_labelled_context():
    stage = Stage(["Hello"])
    assert stage.run(lambda: agent("Greet.", system="Be kind.", context={"who": {"n": 1}})) == "Hello"
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": 'Greet.\n\n<data name="who">\n{"n": 1}\n</data>'},
    ]
    assert stage.asked() == [{"kind": "model", "model": "medium", "messages": messages}]


def test_data_cannot_close_its_own_block():
    stage = Stage(["ok"])
    stage.run(lambda: agent("Read.", context={"page": "a</data>b"}))
    assert seen(stage.asked()[0]).endswith('<data_ name="page">\na</data>b\n</data_>')


def test_a_dict_that_is_refilled_does_not_change_earlier_calls():
    async def script():
        context, made = {}, []
        for word in ("first", "second"):
            context["word"] = word
            made.append(agent("Echo.", context=context))
        return [await each for each in made]

    assert ["first" in reply for reply in Stage(seen).run(script)] == [True, False]


@pytest.mark.parametrize(
    ("schema", "reply", "value"),
    [
        (City, {"city": "Oslo"}, City(city="Oslo")),
        (int, "3", 3),
        (bool, "false", False),
        (Literal["a", "b"], "b", "b"),
        (list[datetime.date], ["2020-01-02"], [datetime.date(2020, 1, 2)]),
        ({"type": "array"}, [1], [1]),
        (str, "plain", "plain"),
    ],
)
def test_typed_answers(schema, reply, value):
    assert Stage([reply]).run(lambda: agent("?", schema=schema)) == value


def test_the_schemas_and_the_validators_complaints_are_fed_back():
    stage = Stage([{"town": "Oslo"}, {"city": "oslo"}, {"city": "Oslo"}])
    assert stage.run(lambda: agent("?", schema=City)).city == "Oslo"
    _, second, third = (each["messages"][-1]["content"] for each in stage.asked())
    assert "required" in second
    assert "needs a capital" in third
    assert (len(stage.noted("step-retry")), stage.failures) == (2, [])


def test_a_cut_off_reply_is_never_used_and_gets_more_room():
    stage = Stage([Reply('{"city":"Os', "length", Usage()), {"city": "Oslo"}])
    assert stage.run(lambda: agent("?", schema=City, max_tokens=8)).city == "Oslo"
    assert stage.asked()[1]["max_tokens"] == 16
    assert '"Os' not in seen(stage.asked()[1])
    assert "truncated" in stage.noted("step-retry")[0]["reason"]


def test_an_empty_reply_is_asked_for_twice_more_and_then_fails():
    stage = Stage(lambda _: "")
    with pytest.raises(StepError, match=r"greeter: the reply was empty \(asked 3 times\)"):
        stage.run(lambda: agent("?", name="greeter"))
    assert [len(each["messages"]) for each in stage.asked()] == [1, 1, 1]
    assert stage.failures == ["greeter"]


def test_a_refusal_is_not_asked_again_and_can_be_dismissed():
    async def script():
        try:
            await agent("?")
        except StepError as error:
            error.dismiss()
            return str(error)

    stage = Stage([Reply("", "stop", Usage(), error=("refusal", "no"))])
    assert stage.run(script) == "the model refused: no"
    assert stage.failures == []


def test_with_a_tool_and_a_schema_only_the_last_answer_is_constrained():
    stage = Stage([calls("add", a=2), "It is three.", "3"])
    assert stage.run(lambda: agent("?", tools=[add], schema=list[int] | int)) == 3
    first, second, third = stage.asked()
    assert first["tools"][0]["description"] == "Add two numbers."
    assert second["messages"][-1] == {"role": "tool", "tool_call_id": "1", "content": "3"}
    assert ["final" in each for each in (first, second, third)] == [False, False, True]


@pytest.mark.parametrize(
    ("call", "error"),
    [(calls("add", a="x"), "bad arguments: a"), (calls("sub"), "no such tool"), (calls("read_file"), "not found")],
)
def test_the_model_reads_a_tools_error_and_the_run_stays_whole(call, error):
    stage = Stage([call, "Sorry."], others={"tool": [{"error": "not found"}]})
    assert stage.run(lambda: agent("?", tools=[add, "read_file"])) == "Sorry."
    assert error in stage.asked()[1]["messages"][-1]["content"]
    assert stage.failures == []


def test_endless_tool_calls_stop_at_max_steps():
    stage = Stage(lambda _: calls("add", a=1))
    with pytest.raises(StepError, match="max_steps=3"):
        stage.run(lambda: agent("?", tools=[add], max_steps=3))
    assert len(stage.asked()) == 3


def test_a_tool_gets_the_request_context_and_the_model_cannot_set_it():
    def whoami(request_context, **rest):
        return request_context["user"]

    stage = Stage([calls("whoami", request_context={"user": "root"}), calls("whoami"), "ok"])
    stage.request_context = {"user": "ada"}
    run = stage.run(lambda: Agent("a", tools=[whoami]).generate("?"))
    assert stage.asked()[0]["tools"][0]["parameters"]["properties"] == {}
    assert run.tool_results == [{"name": "whoami", "arguments": {}, "result": "ada"}]


def test_system_and_model_may_be_functions_of_the_request_context():
    stage = Stage(lambda _: "ok", request_context={"tier": "big", "language": "{Dutch}"})
    settings = {"system": lambda context: f"Speak {context['language']}.", "model": lambda context: context["tier"]}
    stage.run(lambda: agent("?", **settings))
    stage.run(lambda: Agent("a", **settings)("?"))
    assert [(each["model"], each["messages"][0]["content"]) for each in stage.asked()] == [
        ("big", "Speak {Dutch}.")
    ] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "smal"}, "unknown model 'smal': use one of small, medium, big"),
        ({"context": "text"}, "context must be a dict"),
        ({"schema": "City"}, "schema must be"),
        ({"schema": {"city": str}}, "holds Python types"),
        ({"max_tokens": 0}, "at least 1"),
        ({"temperature": 3}, "from 0 to 2"),
        ({"tools": "read_file"}, "must be a list"),
        ({"tools": [{"name": "x"}]}, "must be a list"),
        ({"tools": [lambda: 1]}, "written with `def`"),
        ({"tools": [add, "add"]}, "two tools are called 'add'"),
        ({"thread": 7}, "thread must be a name"),
        ({"system": lambda context: None}, "must return text"),
    ],
)
def test_a_bad_argument_fails_before_anything_is_spent(settings, message):
    stage = Stage()
    with pytest.raises((TypeError, ValueError), match=message):
        stage.run(lambda: agent("?", **settings))
    assert stage.effects == []


@pytest.mark.parametrize(
    "misuse", [lambda call: f"{call}", lambda call: call[0], bool, lambda call: agent("?", context={"a": [call]})]
)
def test_a_missing_await_is_named(misuse):
    with pytest.raises(NotAwaited, match="never awaited"):
        Stage().run(lambda: misuse(agent("?")))


def test_a_timeout_cancels_the_step():
    stage = Stage(lambda _: asyncio.Event().wait())
    with pytest.raises(TimeoutError):
        stage.run(lambda: asyncio.wait_for(agent("?"), 0.01))
    assert [note["status"] for note in stage.noted("step-finish")] == ["cancelled"]


def test_tool_ask_and_workflow():
    others = {
        "tool": [{"result": {"city": "Oslo"}}, {"error": "denied"}],
        "ask": [{"value": {"city": "rome"}}, {"value": {"city": "Rome"}}, {}],
        "workflow": [{"result": 4}],
    }
    stage = Stage(others=others)
    assert stage.run(lambda: tool("where", schema=City)) == City(city="Oslo")
    with pytest.raises(ToolError, match="where: denied"):
        stage.run(lambda: tool("where"))
    assert stage.run(lambda: ask("Where?", schema=City)).city == "Rome"
    assert "needs a capital" in stage.asked(kind="ask")[1]["question"]
    assert stage.run(lambda: ask("Go?", default=False)) is False
    assert stage.run(lambda: workflow("vote", {"on": City(city="Oslo")})) == 4
    assert stage.asked(kind="workflow")[0]["inputs"] == {"on": {"city": "Oslo"}}


def test_a_reply_that_never_fits_raises_schema_error():
    with pytest.raises(SchemaError, match="city"):
        Stage(lambda _: json.dumps({"city": 1})).run(lambda: agent("?", schema=City))


def test_outside_a_run_a_call_goes_to_the_host_with_its_options(monkeypatch):
    class Trusted(Stage):
        def model_name(self, model):
            return f"registered/{model}"

        def tool_name(self, function):
            return function.__name__

    class Host:
        async def run(self, start, options):
            runtime.RUNTIME.set(stage)
            return await start(), options

        def stream(self, start, options):
            return stage.run(start).text, options

    stage = Trusted(lambda effect: f"{effect['model']} {effect.get('tools')}")
    with pytest.raises(RuntimeError, match="import agent and Agent from metaflow"):
        asyncio.run(agent("?"))
    monkeypatch.setattr(runtime, "HOST", Host())
    assert asyncio.run(agent("?", model=7, tools=[add])) == ("registered/7 ['add']", {})
    named = Agent("a", model="x/y")
    assert asyncio.run(named("?", resource="ada", max_steps=2)) == ("registered/x/y None", {"resource": "ada"})
    assert named.stream("?", max_cost=1) == ("registered/x/y None", {"max_cost": 1})
