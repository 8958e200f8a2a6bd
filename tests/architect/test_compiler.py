import ast
import itertools
import json
import random

import pytest

from metaflow.architect import Requirements
from metaflow.architect.compiler import compile_plan
from metaflow.architect.plan_prompt import plan_schema
from metaflow.prompt_files import table
from metaflow_sandbox.jsonschema import Schema
from tests.architect.helper import REFUSAL, Worker, files, planned, record

TEXT = {"type": "string"}
ROWS = [{"id": "007", "error": "own"}, {"id": "8", "error": ""}, {"id": "9", "error": ""}]
INPUTS = {
    "nothing": {},
    "values": {"note": "Short.", "items": 3, "odd \"name'": {"a": None}},
    "long text": {"book": "A sentence of the book. " * 500},
    "table": {"rows": ROWS, "policy": "Be kind."},
    "folder": {"pages": files(a="One.\n\n```\ncode\n```\n", b="")},
    "no items": {"rows": []},
    "all kinds": {"rows": ROWS, "pages": files(a="One."), "words": ["a", 2], "book": "Word. " * 2000},
}
RESULTS = {
    "printed": {},
    "text": {"wants": "text"},
    "table": {"wants": "table"},
    "files": {"wants": "files"},
    "object": {"schema": record(title=TEXT, count={"type": "integer"})},
    "rows": {"schema": record(rows={"type": "array", "items": record(label=TEXT)})},
    "words": {"schema": {"type": "array", "items": TEXT}},
}
WORDS = [
    "",
    " ",
    "B1",
    "B1",
    "notes",
    "error",
    "编辑",
    '"""',
    "{x}\\",
    "a\nimport os",
    "\u202e\0",
    "Name it in French.",
]


def any_value(schema, chance):
    if "const" in schema or "enum" in schema:
        return chance.choice(schema.get("enum") or [schema["const"]])
    match schema["type"]:
        case "object":
            return {name: any_value(each, chance) for name, each in schema["properties"].items()}
        case "array":
            shapes = itertools.chain(schema.get("prefixItems", ()), itertools.repeat(schema["items"]))
            size = chance.choice([schema.get("minItems", 0), chance.randint(1, schema["maxItems"])])
            return [any_value(each, chance) for each in itertools.islice(shapes, size)]
        case "string":
            return chance.choice(WORDS)
    return chance.choice([True, False] if schema["type"] == "boolean" else [schema["minimum"], schema["maximum"]])


def any_plan(inputs, result, seed):
    requirements = Requirements("Do it.", INPUTS[inputs], writes="plan", **RESULTS[result])
    return any_value(plan_schema(requirements), random.Random(f"{inputs} {result} {seed}")), requirements


def step(name, task, uses=False, **more):
    return {"name": name, "task": task, "uses_earlier_results": uses, **more}


@pytest.mark.parametrize(("inputs", "result"), list(itertools.product(INPUTS, RESULTS)))
def test_any_plan_checks_clean_and_runs(inputs, result):
    for seed in range(20):
        tree = ast.parse(compile_plan(*any_plan(inputs, result, seed)))
        imported = {each.name for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names}
        assert imported <= {"re"}
    outcome = planned(any_plan(inputs, result, 0)[0], inputs=INPUTS[inputs], **RESULTS[result])
    assert outcome.status == "succeeded", f"{outcome.error}\n{outcome.script}"


def test_the_examples_are_valid_plans():
    words = table("architect/plan.toml")
    for family, inputs in (("steps", "nothing"), ("items", "table"), ("items", "long text")):
        schema = plan_schema(Requirements("Go.", INPUTS[inputs], writes="plan"))
        for example in words[family]["examples"]:
            plan = {name: example[name] for name in schema["properties"]}
            assert Schema(json.dumps(schema)).complaint(plan) is None


def test_independent_steps_run_at_once_and_the_last_reads_them():
    events, worker = [], Worker(lambda ask: f"did {ask.prompt[:5]}")
    plan = {"steps": [step("B1", "Left."), step("B2", "Right"), step("C", "Merge", True)]}
    outcome = planned(plan, worker=worker, on_event=events.append)
    names = {each.step: each.name for each in events if each.type == "step-start" and each.kind == "agent"}
    marks = [each for each in events if each.type in ("step-start", "step-finish") and each.step in names]
    assert [getattr(each, "name", "end") for each in marks[2:]] == ["B1", "B2", "end", "end", "C", "end"]
    assert worker.asks[-1].data == {"B1": "did Left.", "B2": "did Right"}
    assert outcome.result == "did Merge"


def test_no_result_is_left_unused_even_under_one_name():
    worker = Worker(lambda ask: ask.prompt[:3])
    planned({"steps": [step("cook", "Tea"), step("cook", "Pie")]}, "Lunch for two.", worker)
    assert worker.asks[-1].prompt.startswith("Lunch for two.")
    assert worker.asks[-1].data == {"cook": "Tea", "cook 2": "Pie"}


def test_steps_with_similar_tasks_stay_in_sequence():
    worker = Worker(lambda ask: ask.prompt.partition(".")[0])
    later = [step(name, f"Revise the draft {name}.", True) for name in ("once", "again")]
    outcome = planned({"steps": [step("draft", "Write."), *later]}, worker=worker)
    assert [list(ask.data) for ask in worker.asks] == [[], ["draft"], ["draft", "once"]]
    assert outcome.result == "Revise the draft again"


def test_a_lone_step_is_given_the_goal_and_its_own_task():
    worker = Worker()
    planned({"steps": [step("helper", "Say something.")]}, "Say 'hello' in Dutch, twice.", worker)
    [ask] = worker.asks
    assert ask.prompt.startswith("Say 'hello' in Dutch, twice.\nSay something.")


def test_every_row_comes_back_in_order_and_a_failed_one_is_marked():
    worker = Worker(lambda ask: REFUSAL if '"8"' in ask.data["item"] else {"id": "x", "mood": "glad"})
    plan = {"kind": "label", "columns": [{"name": "id", "choices": []}, {"name": "mood", "choices": ["glad", "sad"]}]}
    outcome = planned(plan, worker=worker, wants="table", inputs={"rows": ROWS})
    assert outcome.status == "partial"
    assert outcome.result[0] == {"id": "007", "error": "own", "id_new": "x", "mood": "glad", "error_new": ""}
    marks = [(row["id"], row["mood"], "not this one" in row["error_new"]) for row in outcome.result]
    assert marks == [("007", "glad", False), ("8", "", True), ("9", "glad", False)]


@pytest.mark.parametrize("inputs", [{}, {"rows": [{}]}])
def test_every_column_stays_whatever_the_goal_names(inputs):
    names = ["Name", "Capital", "Population"]
    columns = [{"name": name, "choices": []} for name in [*names, "Name"]]
    plan = {"kind": "extract"} if inputs else {"steps": [step("lister", "List them.")], "rows": 3}
    outcome = planned(plan | {"columns": columns}, "The most populous countries.", wants="table", inputs=inputs)
    assert list(outcome.result[0]) == names


def test_each_item_is_given_the_goal_and_held_to_the_plans_choices():
    choices = {"mood": ["Glad", "sad"], "risk": ["low", "high"], "kind": ["note"], "why": []}
    columns = [{"name": name, "choices": each} for name, each in choices.items()]
    goal, worker = "Give the mood (glad or sad) and risk.", Worker()
    planned({"kind": "label", "columns": columns}, goal, worker, "table", inputs={"rows": ["x"]})
    [ask] = worker.asks
    assert ask.prompt.startswith(goal)
    assert {name: cell.get("enum", []) for name, cell in ask.schema["properties"].items()} == choices


def test_rewritten_files_are_combined_if_the_plan_says_so():
    worker = Worker(lambda ask: "one text")
    plan = {"input": "pages", "kind": "rewrite", "then": "combine", "columns": [{"name": "text", "choices": []}]}
    assert planned(plan, worker=worker, inputs={"rows": ROWS, "pages": files(a="One.", b="Two.")}).result == "one text"
    assert ["One." in ask.text and "Two." in ask.text for ask in worker.asks] == [True]


def test_a_report_has_an_overall_answer_and_one_for_each_item():
    def rule(ask):
        return "the digest" if "about cats" in ask.text else f"about {json.loads(ask.data['item'])['text']}"

    outcome = planned({"kind": "summarise"}, worker=Worker(rule), wants="text", inputs={"p": files(a="cats", b="dogs")})
    assert outcome.result == "the digest\n\n## a.md\n\nabout cats\n\n## b.md\n\nabout dogs"


def test_the_script_for_a_table_is_short():
    plan = {"kind": "label", "columns": [{"name": "mood", "choices": ["glad", "sad"]}]}
    script = compile_plan(plan, Requirements("Give the mood.", {"rows": ROWS}, writes="plan", wants="table"))
    assert len(script.splitlines()) <= 25


@pytest.mark.parametrize("result", RESULTS)
def test_each_item_is_offered_the_plans_tools(result):
    plan = {"kind": "answer", "tools": ["read_file"]} | ({"then": "stop"} if result in ("printed", "words") else {})
    plan |= {"then": "combine"} if result == "object" else {}
    plan |= {"columns": [{"name": "size", "choices": []}]} if result in ("printed", "table") else {}
    outcome = planned(plan, worker=(worker := Worker()), inputs={"rows": ROWS}, allow_read=["."], **RESULTS[result])
    assert outcome.status == "succeeded"
    assert {ask.data["item"] for ask in worker.asks if ask.request.tools} == set(map(json.dumps, ROWS))


def test_a_step_is_offered_only_the_tools_that_the_plan_gave_it():
    worker = Worker(lambda ask: "done")
    plan = {"steps": [step("reader", "Read.", tools=["read_file"] * 2), step("writer", "Write.", True, tools=[])]}
    assert planned(plan, worker=worker, allow_read=["."]).status == "succeeded"
    assert [[tool["name"] for tool in ask.request.tools] for ask in worker.asks] == [["read_file"], []]
