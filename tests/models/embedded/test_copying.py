"""A reply that does none of its task is asked for again, and is never called a success."""

from pathlib import Path

import pytest

from metaflow import events
from metaflow.models.embedded.copying import ReplyFault, fault_of, without_label
from metaflow_sandbox.language.values import ContextBlock, with_context
from tests.models.embedded.helpers import requests_sent, run_script, will_reply
from tests.models.helpers import Screen

pytestmark = pytest.mark.anyio

TEA = "Tea is calming, cheap to make, and comes in more kinds than anyone could try in a year."
COFFEE = "Coffee wakes you up quickly, and its smell alone makes a dull morning better for everyone."
BOTH = {"for": TEA, "against": COFFEE}
CHINESE = {"甲": "茶叶种类很多而且价格便宜适合每天饮用", "乙": "咖啡能够迅速提神让早晨变得更加美好"}
JUDGE = f"return await agent('Give a verdict.', context={BOTH!r})\n"


@pytest.mark.parametrize(
    ("context", "reply", "fault"),
    [
        (BOTH, f"{TEA}\n\n{COFFEE}", ReplyFault.COPY),
        (BOTH, f"for:\n{TEA}\n\nagainst:\n{COFFEE}\n\nGive a verdict.", ReplyFault.COPY),
        (BOTH, f"{COFFEE} {TEA}".replace("everyone", "all"), ReplyFault.COPY),
        (CHINESE, "。".join(CHINESE.values()), ReplyFault.COPY),
        (BOTH, '<data name="for">\nTea', ReplyFault.MARKUP),
        (BOTH, "Tea wins. " * 100, ReplyFault.LOOP),
        ({"text": TEA}, f"{TEA}\n", ReplyFault.UNCHANGED),
        (BOTH, TEA, None),
        (BOTH, f"1. {TEA}\n2. {COFFEE}", None),
        (BOTH, f"{TEA} {COFFEE} On balance tea wins, since it suits every hour of the day.", None),
        ({"draft": TEA, "edited": TEA.replace("year", "life")}, TEA, None),
        ({"text": TEA}, TEA.replace(",", ";"), None),
        ({"a": "3", "b": "4"}, "3 4", None),
        ({"xml": "<data>1</data>"}, "<data>2</data>", None),
        ({"song": "La la lee. " * 100}, "La la lee. " * 90, None),
    ],
)
def test_what_counts_as_a_fault(context, reply, fault):
    blocks = [ContextBlock(*each) for each in context.items()]
    prompt = "".join(f"{label}:\n{text}\n\n" for label, text in blocks) + "Give a verdict."
    assert fault_of(reply, prompt, blocks) == fault


def test_an_echoed_label_is_dropped_unless_the_text_began_with_it():
    assert without_label("text:\nHallo", [ContextBlock("text", "Hello")]) == "Hallo"
    assert without_label("text:\nHallo", [ContextBlock("text", "text:\nHello")]) == "text:\nHallo"


@pytest.mark.parametrize("bad", [f"{TEA} {COFFEE}", with_context("", BOTH), None], ids=["copy", "markup", "loop"])
async def test_it_is_asked_again_and_the_screen_shows_only_the_good_reply(start, bad):
    will_reply(bad, "Tea wins.")
    screen = Screen()
    answer = await start().ask(with_context("Give a verdict.", BOTH), screen=screen)
    assert (answer["text"], screen.text, len(screen.retries), answer["usage"].calls) == ("Tea wins.", "Tea wins.", 1, 1)
    assert answer["usage"].input_tokens > 3  # both tries count
    assert "own words" in requests_sent()[1]["messages"][-1]["content"]


async def test_a_second_copy_fails_the_run(start):
    will_reply(*[f"{TEA} {COFFEE}"] * 2)
    outcome = await run_script(JUDGE)
    assert outcome.status == "failed"
    assert "only copied its context (asked twice)" in str(outcome.error)
    assert Path("requests.jsonl").read_text().count("\n") == 2


async def test_a_text_that_comes_back_unchanged_twice_is_accepted_with_a_notice(start):
    will_reply(TEA, TEA)
    heard = []
    outcome = await run_script(f"return await agent('Fix it.', context={{'text': {TEA!r}}})\n", on_event=heard.append)
    assert (outcome.status, outcome.result) == ("succeeded", TEA)
    assert any(isinstance(each, events.Notice) and "unchanged, twice" in each.text for each in heard)


async def test_a_repeated_prompt_is_sampled_more_freely_unless_the_script_chose(start):
    will_reply(*"abcd")
    await run_script("return [await agent('Name a cat.', temperature=each) for each in (None, None, 0, 0)]\n")
    assert [each["temperature"] for each in requests_sent()] == [0.3, 0.8, 0, 0]
