"""The scripts that the architect learns from."""

import json
from pathlib import Path

import pytest

import metaflow
from metaflow.prompt_files import ROOT
from metaflow.testing import ScriptedModel
from tests.architect.helper import REFUSAL, files
from tests.items.helpers import shown

pytestmark = pytest.mark.anyio

INPUTS = {
    "claims": [{"amount": "12"}, {"amount": "900"}],
    "policy": "Up to 50.",
    "survey": [{"id": str(at), "kind": "complaint" if at % 2 else "praise", "comment": f"No. {at}"} for at in range(4)],
    "invoices": files(first="Acme", second="Zed", third="Unreadable"),
    "suppliers": [{"number": "1", "company": "Acme Ltd"}, {"number": "2", "company": "Bolt plc"}],
    "message": "I was charged twice.",
    "release": "We doubled.",
    "audit": "They did not.",
}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
async def test_an_example_checks_clean_and_runs(path, monkeypatch):
    monkeypatch.setenv("METAFLOW_CONFIG_DIR", "settings")  # no tool may read that folder
    Path("config").mkdir()
    Path("config/app.toml").write_text("colour = 'red'\n")
    job = {"inputs": INPUTS, "allow_read": ["."]}
    assert (await metaflow.check(path, **job)).findings == []
    outcome = await metaflow.execute(path, mock=True, **job)
    assert outcome.status == "succeeded", (outcome.error, outcome.failures)
    assert outcome.result


async def run_example(name, rule):
    """`rule` takes the text of a request and its one item."""

    def reply(request):
        answer = rule(request.messages[-1]["content"], shown(request).get(None))
        return json.dumps(answer) if request.schema and answer is not REFUSAL else answer

    return await metaflow.execute(ROOT / "examples" / name, inputs=INPUTS, model=ScriptedModel(reply), pack=1)


async def test_the_table_and_the_report_show_the_rows_that_failed_in_either_step():
    def rule(text, item):
        if text.startswith("Name up to"):
            return ["pay"]
        if text.startswith("What is"):
            return REFUSAL if item == {"comment": "No. 0"} else "pay"
        return REFUSAL if item == {"comment": "No. 3"} else "Done."

    outcome = await run_example("table_and_report.py", rule)
    assert outcome.status == "partial"
    cells = [(row["theme"], row["fix"], bool(row["error"])) for row in outcome.result["table"]]
    assert cells == [("", "", True), ("pay", "Done.", False), ("pay", "", False), ("pay", "", True)]
    assert outcome.result["report"].endswith("| pay | 3 |\n| (failed) | 1 |")


async def test_an_invoice_with_no_supplier_is_told_from_one_that_failed():
    def rule(text, item):
        if text.startswith("Who sent"):
            return REFUSAL if item["text"] == "Unreadable" else {"sender": item["text"], "total": 5}
        same = (key for key, each in item["candidates"].items() if item["record"]["sender"] in each["company"])
        return {"reason": "By name.", "match": next(same, "none")}

    outcome = await run_example("from_files.py", rule)
    cells = [(row["path"], row["total"], row["number"], bool(row["error"])) for row in outcome.result]
    assert cells == [("first.md", 5, "1", False), ("second.md", 5, "", False), ("third.md", "", "", True)]
    assert outcome.status == "partial"
