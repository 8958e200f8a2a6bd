"""An architect's reply is not paid for again when only the advice in its request has changed."""

import json
import re
import tomllib

import pytest

from metaflow import prompt_files
from metaflow.architect import script_prompt
from metaflow.testing import ScriptedModel
from tests.harness import fenced
from tests.runs.helpers import echo, prompt, resume, run

ROWS = [{"state": "open"}] * 4


@pytest.fixture
def earlier_version(monkeypatch):
    """Until its `undo()`, the architect is told other things, and gets no profile."""
    with monkeypatch.context() as patch:
        patch.setattr(script_prompt, "system_prompt", lambda: "Write a script.")
        patch.setattr(script_prompt, "profile", lambda inputs: "")
        yield patch


def replying(*replies, name="scripted/architect"):
    return ScriptedModel(list(replies), name=name)


@pytest.mark.parametrize("before", [[], [fenced("return missing")]], ids=["first draft", "repair"])
def test_a_run_that_stopped_before_a_retry_pays_only_for_the_retry(earlier_version, before):
    first = replying(*before, "")
    stopped = run(model=echo(), architect=first, inputs={"rows": ROWS}, max_calls=len(before) + 1)
    assert stopped.status == "limited"
    earlier_version.undo()
    second = replying(fenced("return 7"))
    assert resume(stopped, model=echo(), architect=second, max_calls=9).result == 7
    [retry] = second.requests
    assert retry.messages[0]["content"] == "Write a script."
    assert prompt(retry).startswith(f"{prompt(first.requests[-1])}\n")


def test_a_new_request_has_todays_advice(earlier_version):
    stopped = run(model=echo(), architect=replying(fenced("return missing")), inputs={"rows": ROWS}, max_calls=1)
    earlier_version.undo()
    second = replying(fenced("return 7"))
    assert resume(stopped, model=echo(), architect=second, max_calls=9).result == 7
    [repair] = second.requests
    assert repair.messages[0]["content"] == script_prompt.system_prompt()
    assert '"open" (4)' in prompt(repair)


def test_reuse_takes_a_reply_whose_script_never_ran_although_the_profile_has_changed():
    run(model=echo(), architect=replying(fenced("return missing")), inputs={"rows": ROWS}, max_calls=1)
    second = replying(fenced("return 7"))
    assert run(model=echo(), architect=second, inputs={"rows": [*ROWS, {"state": "closed"}]}, reuse="last").result == 7
    [repair] = second.requests
    assert "return missing" in prompt(repair)


@pytest.mark.parametrize(
    "change", [{"goal": "Another job"}, {"inputs": {"rows": [{"town": "Oslo"}]}}, {"output": "out.csv"}, {}]
)
def test_another_job_or_another_architect_is_asked_afresh(earlier_version, change):
    run(model=echo(), architect=replying(fenced("return missing")), inputs={"rows": ROWS}, max_calls=1)
    earlier_version.undo()
    second = replying(fenced("return [7]"), name="scripted/architect" if change else "scripted/other")
    outcome = run(**{"inputs": {"rows": ROWS}} | change, model=echo(), architect=second, reuse="last")
    assert (outcome.result, outcome.repairs) == ([7], 0)
    assert second.requests[0].messages[0]["content"] == script_prompt.system_prompt()


PLAN = {"steps": [{"name": "poet", "task": "Do the job", "uses_earlier_results": False}]}
PLANS = {"architect_writes": "plan", "fallback": False}


@pytest.fixture
def earlier_plan_wording(monkeypatch):
    """Until its `undo()`, every text of plan.toml begins with another word."""
    text = re.sub(r'(?m)^(\w+ = "(?:"")?)', r"\1Formerly ", prompt_files.read("architect/plan.toml"))
    earlier, table = tomllib.loads(text), prompt_files.table
    with monkeypatch.context() as patch:
        patch.setattr(prompt_files, "table", lambda name: earlier if name == "architect/plan.toml" else table(name))
        yield patch


def stopped_before_a_retry(**options):
    stopped = run(model=echo(), architect=(first := replying("")), max_calls=1, **PLANS, **options)
    assert (stopped.status, first.requests[0].messages[0]["content"][:8]) == ("limited", "Formerly")
    return stopped, first.requests[0]


@pytest.mark.parametrize("tools", [False, True])
def test_a_resume_does_not_pay_again_for_a_reworded_plan_request(earlier_plan_wording, tools):
    stopped, asked = stopped_before_a_retry(allow_read=["."] if tools else [])
    earlier_plan_wording.undo()
    second = replying({"steps": [PLAN["steps"][0] | ({"tools": []} if tools else {})]})
    assert resume(stopped, model=echo(), architect=second, max_calls=9).status == "succeeded"
    [retry] = second.requests
    assert retry.messages[0] == asked.messages[0]
    assert prompt(retry).startswith(f"{prompt(asked)}\n")


@pytest.mark.parametrize("change", [{}, {"goal": "the job"}, {"output": "out.csv"}])
def test_reuse_takes_the_reply_to_a_reworded_plan_request_only_for_the_same_job(earlier_plan_wording, change):
    _, asked = stopped_before_a_retry()
    earlier_plan_wording.undo()
    second = replying(PLAN)
    run(model=echo(), architect=second, reuse="last", max_calls=1, **PLANS, **change)
    [request] = second.requests
    assert ("Formerly" in json.dumps(request.messages)) == (not change)
    assert prompt(request).startswith(f"{prompt(asked)}\n") == (not change)
