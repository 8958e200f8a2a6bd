"""A reply that does none of its task is asked for again, and is never called a success."""

from pathlib import Path

import pytest

from metaflow import events, prompt_files
from metaflow.models.embedded.copying import ReplyFault, fault_of, is_looping, without_label
from metaflow.models.embedded.framing import frame
from metaflow_sandbox.language.values import with_context
from tests.models.embedded.helpers import requests_sent, run_script, will_reply
from tests.models.helpers import Screen, user

pytestmark = pytest.mark.anyio

TEA = "Tea is calming, cheap to make, and comes in more kinds than anyone could try in a year."
COFFEE = "Coffee wakes you up quickly, and its smell alone makes a dull morning better for everyone."
BOTH = {"for": TEA, "against": COFFEE}
CHINESE = {"甲": "茶叶种类很多而且价格便宜适合每天饮用", "乙": "咖啡能够迅速提神让早晨变得更加美好"}
LABELLED = f"for:\n{TEA}\n\nagainst:\n{COFFEE}"
IN_A_PLAN = prompt_files.table("architect/plan.toml")["worker"] + "Tea or coffee?"
JUDGE = f"return await agent('Give a verdict.', context={BOTH!r})\n"


def asked(context, system=IN_A_PLAN):
    return frame([{"role": "system", "content": system}, user(with_context("Give a verdict.", context))], None)


@pytest.mark.parametrize(
    ("context", "reply", "fault"),
    [
        (BOTH, f"{TEA}\n\n{COFFEE}", ReplyFault.COPY),
        (BOTH, f"{LABELLED}\n\nGive a verdict.", ReplyFault.COPY),
        (BOTH, f"{COFFEE} {TEA}".replace("everyone", "all"), ReplyFault.COPY),
        (CHINESE, "。".join(CHINESE.values()), ReplyFault.COPY),
        (BOTH, '<data name="for">\nTea', ReplyFault.MARKUP),
        ({"text": TEA}, f'"{TEA}"\n', ReplyFault.UNCHANGED),
        ({"text": TEA}, f"text:\n{TEA}\n\nGive a verdict.", ReplyFault.UNCHANGED),
        ({"a": f"- {TEA}", "b": f"- {COFFEE}"}, f"- {TEA}\n- {COFFEE}", ReplyFault.UNCHANGED),
        (BOTH, TEA, None),
        (BOTH, f"1. {TEA}\n2. {COFFEE}", None),
        (BOTH, f"{TEA} {COFFEE} On balance tea wins, since it suits every hour of the day.", None),
        ({"draft": TEA, "edited": TEA.replace("year", "life")}, TEA, None),
        ({"text": TEA}, TEA.replace(", ", ",\n"), None),
        ({"a": "3", "b": "4"}, "3 4", None),
        ({"xml": '<data name="a">1</data>'}, '<data name="a">2</data>', None),
        ({}, '<data name="a">2</data>', None),
    ],
)
def test_what_counts_as_a_fault(context, reply, fault):
    assert fault_of(reply, asked(context)) == fault


def test_a_users_own_script_may_want_its_texts_joined_but_not_their_labels():
    assert fault_of(f"{TEA} {COFFEE}", asked(BOTH, "Be kind.")) is ReplyFault.UNCHANGED
    assert fault_of(LABELLED, asked(BOTH, "Be kind.")) is ReplyFault.COPY


def test_a_repetition_that_the_prompt_has_too_is_no_loop():
    assert is_looping("La la lee. " * 90, "Sing.")
    assert not is_looping("La la lee. " * 90, "La la lee. " * 100)


@pytest.mark.parametrize(
    ("context", "reply", "wanted"),
    [
        ({"text": "Hello"}, "text:\nHallo", "Hallo"),
        ({"text": "text:\nHello"}, "text:\nHallo", None),
        ({"services": "web"}, "services:\n  web: {}", None),
        ({"title": "Hi", "body": "Hi you"}, "title:\nHallo\n\nbody:\nHallo du", None),
    ],
)
def test_only_an_echoed_label_is_dropped(context, reply, wanted):
    assert without_label(reply, asked(context)) == (wanted or reply)


@pytest.mark.parametrize("bad", [LABELLED, with_context("", BOTH), None], ids=["copy", "markup", "loop"])
async def test_it_is_asked_again_and_the_screen_shows_only_the_good_reply(start, bad):
    will_reply(bad, "Tea wins.")
    screen = Screen()
    answer = await start().ask(with_context("Give a verdict.", BOTH), screen=screen)
    assert (answer["text"], screen.text, len(screen.retries), answer["usage"].calls) == ("Tea wins.", "Tea wins.", 1, 1)
    assert answer["usage"].input_tokens > 3  # both tries count
    assert ("own words" in requests_sent()[1]["messages"][-1]["content"]) == (bad is not None)


async def test_a_second_copy_fails_the_run(start):
    will_reply(LABELLED, LABELLED)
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


async def test_a_repetition_that_ends_by_itself_is_accepted_the_second_time(start):
    will_reply(*[lines := "I will not talk in class.\n" * 40] * 2)
    assert (await start().ask("Write it 40 times."))["text"] == lines


async def test_a_repeated_prompt_is_sampled_more_freely_unless_the_script_chose(start):
    will_reply(*"abcd")
    await run_script("return [await agent('Name a cat.', temperature=each) for each in (None, None, 0, 0)]\n")
    assert [each["temperature"] for each in requests_sent()] == [0.3, 0.8, 0, 0]
