import asyncio
import re

import pytest
from pydantic import BaseModel, Field

from metaflow.models.types import Reply
from metaflow.usage import Usage
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.language.concurrency import parallel
from metaflow_sandbox.language.errors import Blocked, SchemaError, StepError
from metaflow_sandbox.language.named import Agent, sequence
from metaflow_sandbox.language.processors import limit_length, redact
from metaflow_sandbox.language.values import to_json
from tests.language.stage import FINISH, Stage, route, seen


class Topic(BaseModel):
    topic: str
    words: int = 100


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def test_generate_gives_plain_data():
    stage, picker = Stage([{"topic": "tides"}]), Agent("picker", role="pick {what}", schema=Topic, output_key="pick")
    run = stage.run(lambda: picker.generate("Pick.", {"what": "topics"}))
    assert run.result == run.outputs["pick"] == Topic(topic="tides")
    assert (run.complete, run.usage.total_tokens) == (True, 11)
    assert to_json(run)["text"] == '{"topic": "tides", "words": 100}'
    assert "pick topics" in stage.asked()[0]["messages"][0]["content"]


def test_placeholders_are_filled_once_and_other_braces_stay():
    stage = Stage(["ok"])
    writer = Agent("w", system='{input} {a} {my label} {{a}} {"k": {n}} {} {1}')
    stage.run(lambda: writer("Go.", {"a": "{n}", "my label": [1], "n": 2, "rest": "shown"}))
    system, user = (each["content"] for each in stage.asked()[0]["messages"])
    assert system == 'Go. {n} [1] {{a}} {"k": 2} {} {1}'
    assert user == 'Go.\n\n<data name="rest">\nshown\n</data>'


def test_a_placeholder_with_no_value_is_named():
    with pytest.raises(ValueError, match=r"\{article\}.*there are: input, draft"):
        Stage().run(lambda: Agent("w", system="Read {article}")("Go.", {"draft": 1}))


def test_typed_input_is_checked_and_only_its_fields_are_shown():
    stage, writer = Stage(lambda _: "ok"), Agent("w", input=Topic)
    stage.run(lambda: writer("Go.", {"topic": "tides", "secret": "s3"}))
    stage.run(lambda: writer("Go.", Topic(topic="tides")))
    first, second = map(seen, stage.asked())
    assert first == second
    assert "100" in first
    with pytest.raises(SchemaError, match="w: its context does not fit its input schema: topic"):
        stage.run(lambda: writer("Go."))


def test_a_cheaper_model_shapes_the_answer_and_takes_the_re_asks():
    stage = Stage(["Tides, I think.", "{}", {"topic": "tides"}])
    assert stage.run(lambda: Agent("w", schema=Topic, model="big", shaping_model="small")("Pick.")).topic == "tides"
    asked = stage.asked()
    assert [(each["model"], "schema" in each) for each in asked] == [("big", False), ("small", True), ("small", True)]
    assert "Tides, I think." in seen(asked[1])


def test_a_sequence_passes_outputs_on_and_nests_a_supervisor():
    editor = Agent("editor", system="Edit {article}", agents=[Agent("translator", output_key="french")])
    stage = Stage(writer=["Spring."], editor=["translator", "FINISH"], translator=["Printemps."])
    outputs = stage.run(lambda: sequence([Agent("writer", output_key="article"), editor], "Write."))
    assert outputs == {"article": "Spring.", "french": "Printemps.", "editor": "Printemps."}
    assert seen(stage.asked("editor")[0]).startswith("Edit Spring.")
    assert seen(stage.asked("translator")[0]) == 'Write.\n\n<data name="article">\nSpring.\n</data>'


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Agent(""), "needs a name"),
        (lambda: Agent("a", model="smal"), "unknown model"),
        (lambda: Agent("a", agents=[len]), "list of Agent"),
        (lambda: Agent("a", agents=[Agent("b"), Agent("B")]), "distinct names"),
        (lambda: Agent("a", agents=[Agent("finish")]), "other than FINISH"),
        (lambda: Agent("a", workflow="vote", system="x"), "stands for a workflow"),
        (lambda: Agent("a", message_filter=[]), "must be a function"),
        (lambda: Agent("a", input_processors="upper"), "list of functions"),
        (lambda: Agent("a", is_task_complete={"scorers": [len], "strategy": "most"}), '"all" or "any"'),
        (lambda: Agent("a")("?", resource="ada"), "unexpected keyword argument 'resource'"),
        (lambda: Agent("a")("?", max_steps=0), "at least 1"),
        (lambda: Agent("a").stream("?"), "a run already streams"),
        (lambda: Agent("a", input_processors=[lambda text: False])("?"), "raise Blocked"),
        (lambda: redact([r"\d"]), "regular expressions"),
    ],
)
def test_misuse_is_explained_before_anything_is_spent(make, message):
    stage = Stage()
    with pytest.raises((TypeError, ValueError), match=message):
        stage.run(make)
    assert stage.effects == []


def test_a_thread_is_read_once_and_never_mixed():
    async def script():
        await parallel([agent("one", thread="a"), agent("two", thread="a")])
        await agent("other", thread="b")
        await Agent("named")("three", thread="a")

    history = {"a": exchange("before", "yes"), "b": []}
    stage = Stage(lambda _: "ok", others={"history": lambda effect: {"messages": history[effect["thread"]]}})
    stage.run(script)
    assert [each["thread"] for each in stage.asked(kind="history")] == ["a", "b"]
    assert [seen(each).split() for each in stage.asked()[2:]] == [
        ["other"],
        ["before", "yes", "one", "ok", "two", "ok", "three"],
    ]
    assert stage.noted("remember")[-1] == {"type": "remember", "thread": "a", "messages": exchange("three", "ok")}


def test_one_callers_timeout_does_not_lose_the_history_for_another():
    async def script():
        first, second = (asyncio.ensure_future(agent(text, thread="a")) for text in "12")
        await asyncio.sleep(0)
        first.cancel()
        return await second

    stage = Stage(seen, others={"history": lambda _: {"messages": exchange("before", "yes")}})
    assert stage.run(script).split() == ["before", "yes", "2"]


def test_history_that_overflows_is_dropped_oldest_first():
    def reply(effect):
        return "ok" if len(effect["messages"]) <= room else Reply("", "stop", Usage(), error=("overflow", "full"))

    history = [message for n in "123" for message in exchange(f"q{n}", f"a{n}")]
    stage, room = Stage(reply, others={"history": [{"messages": history}]}), 4
    stage.run(lambda: agent("now", system="rules", thread="a"))
    assert seen(stage.asked()[-1]).split() == ["rules", "q3", "a3", "now"]
    room = 0
    with pytest.raises(StepError, match="too long"):
        stage.run(lambda: agent("now", thread="a"))


def test_input_processors_cover_prompt_context_system_delegates_and_memory():
    helper = Agent("helper", system="Card: {card}")
    boss = Agent("boss", system="{card}", agents=[helper], input_processors=[redact(r"\b\d{4}\b")])
    stage = Stage(boss=["helper", FINISH, "done"], helper=["ok"], others={"history": [{"messages": []}]})
    stage.run(lambda: boss("Pin 1234", {"card": "1234", "rows": [{"note": "a\n1234"}]}, "t"))
    assert "1234" not in str([stage.effects, stage.notes])
    assert "Card: [redacted]" in seen(stage.asked("helper")[0])


def test_a_processor_may_be_async_take_the_request_context_and_block():
    async def guard(text, request_context):
        if request_context["banned"] in text:
            raise Blocked("off topic")

    stage, guarded = Stage(seen, request_context={"banned": "x"}), Agent("a", input_processors=[guard, str.upper])
    assert stage.run(lambda: guarded("hi")) == "HI"
    with pytest.raises(Blocked, match="a: blocked: off topic") as caught:
        stage.run(lambda: guarded("x"))
    assert (caught.value.reason, len(stage.asked())) == ("off topic", 1)


def test_blocked_output_is_neither_streamed_nor_remembered_at_any_depth():
    inner = Agent("inner", output_processors=[str.strip])
    boss = Agent("boss", agents=[inner], output_processors=[redact("secret", block=True)])
    stage = Stage(boss=[route("inner"), FINISH, "secret"], inner=["secret"], others={"history": [{"messages": []}]})
    with pytest.raises(Blocked):
        stage.run(lambda: boss("?", thread="t"))
    assert all(each["quiet"] for each in stage.asked())
    assert "secret" not in str(stage.notes)


def test_rewritten_output_is_what_is_streamed_and_remembered():
    async def script():
        first = await Agent("a", output_processors=[redact(r"\S+@\S+")])("?", thread="t")
        await agent("next")
        return first

    stage = Stage(lambda _: "Ask a@b.c", others={"history": [{"messages": []}]})
    assert stage.run(script) == stage.noted("text")[0]["text"] == "Ask [redacted]"
    assert stage.noted("remember")[0]["messages"] == exchange("?", "Ask [redacted]")
    assert ["quiet" in each for each in stage.asked()] == [True, False]


def test_typed_output_stays_typed_or_fails():
    class Contact(BaseModel, strict=True):
        lines: tuple[str, ...]
        code: str = Field(max_length=4)

    stage = Stage(lambda _: {"lines": ["call 555"], "code": "ab"})
    contact = stage.run(lambda: Agent("a", schema=Contact, output_processors=[redact(r"\d+")])("?"))
    assert contact == Contact(lines=("call [redacted]",), code="ab")
    with pytest.raises(SchemaError, match="no longer fits"):
        stage.run(lambda: Agent("a", schema=Contact, output_processors=[redact("ab")])("?"))


def test_the_shipped_processors():
    assert redact("abc", re.compile("BCD", re.I), "z*", replacement=r"\1")("xabcdx abc") == r"x\1x \1"
    assert limit_length(10)("word " * 50).endswith("[…clipped]")
    assert limit_length(10, block=True)("short") == "short"
    with pytest.raises(Blocked, match="the limit is 10"):
        limit_length(10, block=True)("word " * 50)
