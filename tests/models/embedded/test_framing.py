"""The form in which the embedded model gets a request."""

import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import metaflow
from metaflow import events, prompt_files
from metaflow.architect.plan_prompt import plan_request
from metaflow.architect.requirements import Requirements
from metaflow.models.embedded.framing import frame
from metaflow.models.embedded.language import language_of
from metaflow.models.embedded.outline import outline
from metaflow_sandbox.language import wording
from metaflow_sandbox.language.values import split_context, with_context
from tests.models.embedded.helpers import requests_sent, will_reply
from tests.models.helpers import user

pytestmark = pytest.mark.anyio
PLAN = prompt_files.table("architect/plan.toml")
TEXTS = st.lists(st.sampled_from(["a", " ", "\n", '"', "\\", "</data>", '<data name="x">', "中"])).map("".join)


def shown(*messages, schema=None):
    return [each["content"] for each in frame(messages, schema).messages]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(["", "Do it.", "Do\n\nit.\n"]), st.dictionaries(TEXTS, TEXTS, max_size=3))
def test_context_is_taken_apart_as_it_was_put_together(prompt, context):
    assert split_context(with_context(prompt, context)) == [prompt, *context.items()]


def test_a_short_instruction_follows_its_context_which_has_no_tags():
    prompt = with_context("Compare them.", {"old": "One.", "new": "A </data> of the user's."})
    assert shown(user(prompt)) == ["old:\nOne.\n\nnew:\nA </data> of the user's.\n\nCompare them."]


def test_a_long_instruction_stays_where_a_fan_out_shares_it():
    rules = "Keep to the style guide. " * 60
    assert shown(user(with_context(rules, {"text": "One."}))) == [
        f"{rules}\n\ntext:\nOne.\n\nNow do the task that is given above."
    ]


@pytest.mark.parametrize("instruction", ["Translate the text below.", "Übersetze:"])
def test_an_instruction_that_points_ahead_stays_in_front(instruction):
    assert shown(user(with_context(instruction, {"text": "One."})))[0].startswith(instruction)


def test_the_context_is_still_known_when_a_reply_is_asked_for_again():
    messages = [user(with_context("Judge.", {"a": "One."})), {"role": "assistant", "content": "?"}, user("Again.")]
    assert frame(messages, None).context == [("a", "One.")]


def test_choices_are_listed_between_the_instruction_and_the_item():
    prompt = with_context("Route it.", {"item": "Help!"})
    assert shown(user(prompt), schema={"enum": ["sales", "support"]}) == [
        'Route it.\nReply in JSON: one of "sales", "support"\n\nitem:\nHelp!'
    ]


def test_only_a_summary_has_the_tags_inside_its_item_taken_out():
    inner = with_context("", {"a.txt": "One."}).lstrip()
    [summary] = shown(user(with_context(wording.SUMMARIZE, {"item": f"2 items:\n{inner}\n{inner}"})))
    assert summary.startswith("item:\n2 items:\n\na.txt:\nOne.\n\na.txt:\nOne.\n\nGive one answer")
    assert inner in shown(user(with_context("Translate this file.", {"item": inner})))[0]


def test_a_prompt_with_no_context_and_the_other_roles_are_left_alone():
    block = with_context("Result", {"page": "One."})
    own_xml = user('To JSON:\n<data name="a">\n1\n</data>')
    messages = [{"role": "system", "content": "Be kind."}, own_xml, {"role": "tool", "content": block}]
    assert frame(messages, None).messages == messages


def test_a_plan_is_asked_for_with_the_embedded_examples_and_the_whole_goal():
    request = plan_request(Requirements("Name a bird.", writes="plan"), [])
    system, prompt = shown(
        {"role": "system", "content": request["system"]}, user(request["prompt"]), schema=request["schema"]
    )
    small = prompt_files.table("embedded.toml")["steps"]
    assert system == small["system"]
    goals = [line.removeprefix("Goal: ") for line in prompt.splitlines() if line.startswith("Goal: ")]
    assert goals == [*(each["goal"] for each in small["examples"]), "Name a bird."]


def test_a_plan_for_a_table_gets_examples_in_other_languages_too():
    request = plan_request(
        Requirements("Sort them.", inputs={"rows": [{"a": 1}] * 2}, writes="plan", wants="table"), []
    )
    _, prompt = shown(
        {"role": "system", "content": request["system"]}, user(request["prompt"]), schema=request["schema"]
    )
    assert prompt.endswith('["nieuw", "gebruikt", "kapot"]}]}\n\nGoal: Sort them.\nPlan:')


@pytest.mark.parametrize(
    ("task", "context", "must_choose"),
    [("Give a verdict.", "ab", True), ("Merge them.", "ab", False), ("Pick the food.", "a", False)],
)
def test_a_step_that_is_to_choose_is_told_to_begin_with_its_choice(task, context, must_choose):
    system = {"role": "system", "content": PLAN["worker"] + "Go."}
    assert (
        "State your choice first" in shown(system, user(with_context(task, dict.fromkeys(context))))[1]
    ) == must_choose


async def test_a_run_is_journaled_in_the_usual_words_and_the_engine_gets_its_own(start):
    goal = "Zwei Leute {streiten} über Tee und Kaffee, danach fällt jemand ein Urteil."
    tasks = {"agent1": "Praise tea.", "Kim": "Praise coffee.", "judge": "Say if Kim is right."}
    plan = [{"name": name, "task": task, "uses_earlier_results": name == "judge"} for name, task in tasks.items()]
    will_reply(json.dumps({"steps": plan}), "Gut.", "Gut.", "Ja.")
    heard = []
    outcome = await metaflow.run(goal, model="local/./tiny", yes=True, allow_weak_sandbox=True, on_event=heard.append)
    assert outcome.result == "Ja."
    journaled = [each.messages for each in heard if isinstance(each, events.ModelCall)][-1]
    asked = with_context(f"{tasks['judge']} {PLAN['briefly']}", {"agent1": "Gut.", "Kim": "Gut."})
    assert [each["content"] for each in journaled] == [PLAN["worker"] + goal, asked]
    system, prompt = (each["content"] for each in requests_sent()[-1]["messages"])
    assert (goal in system, PLAN["worker"] in system) == (True, False)
    assert prompt.startswith("Text 1:\nGut.\n\nKim:\nGut.\n\nSay if Kim is right.")
    assert prompt.endswith("Write in German, unless another language is asked for.")
    assert json.loads(requests_sent()[0]["grammar"])["x-guidance"]["key_separator"] == ": "


@pytest.mark.parametrize(
    ("goal", "language"),
    [
        ("请两位老师分别介绍一本书,然后由 C 合并。", "Chinese"),
        ("Scrivi una poesia sul mare e poi correggila.", "Italian"),
        ("Explain to a child what the phrase 'je ne sais quoi, mais je le saurai bientôt' means.", "English"),
        ("Give a recipe for spaghetti aglio e olio", None),
        ("Explain 'je ne sais quoi'", None),
        ("Explain Schadenfreude, Weltschmerz and Zeitgeist", None),
    ],
)
def test_a_goals_language_is_named_only_where_it_is_clear(goal, language):
    pytest.importorskip("py3langid", reason="needs the `local` extra")
    assert language_of(goal) == language


class Part(BaseModel):
    kind: Literal["bolt", "nut"]
    count: int = Field(ge=1, description="In one box")
    note: str | None = Field(None, max_length=50)
    parts: list["Part"]


def test_an_outline_has_the_fields_their_choices_and_their_descriptions():
    assert outline(Part.model_json_schema()) == (
        'Part {"kind": one of "bolt", "nut", "count": a whole number (In one box, minimum 1), '
        '"note": text or null, "parts": [Part, ...]}'
    )


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        ({}, "any value"),
        ({"type": "object", "additionalProperties": {"type": "number"}}, "{any key: a number}"),
        ({"type": "array", "prefixItems": [{"const": 1}, True]}, "[1, any value]"),
        ({"type": ["boolean", "null"]}, "true or false or null"),
        ({"type": "string", "format": "date"}, 'text (format "date")'),
    ],
)
def test_the_outlines_of_other_schemas(schema, wanted):
    assert outline(schema) == wanted
