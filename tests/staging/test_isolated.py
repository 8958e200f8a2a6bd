import asyncio
import json
import threading

import pytest

import metaflow
from metaflow import Decision, prompt_files
from metaflow.execution.isolated import agents
from metaflow.staging.area import SHARED, StagingArea
from metaflow.staging.copies import WorkingCopy
from metaflow.staging.tools import StagedTools
from metaflow.testing import ScriptedModel, ToolCall
from tests.architect.helper import REFUSAL
from tests.harness import eventually, script, start
from tests.models.server import Stall, calls, prompt_of
from tests.runs.helpers import architect, decide, execute, prompt, resume, run
from tests.staging.helpers import GRANTS, acting, areas, changed, contents, edit, python, turns, write

LINES = "".join(f"line {number}.\n" for number in range(40))
WORK = """
def work(name, *tools):
    return agent(name, tools=["read_file", "edit_file", "write_file", *tools], isolated=True, name=name)
"""
BOTH = f'{WORK}results = await parallel([work("x"), work("y")], return_exceptions=True)\n'
READ = ToolCall("read_file", {"path": "a.txt"})


@pytest.fixture
def copies(monkeypatch):
    """The names of those that were made for agents."""
    made, new_copy = [], StagingArea.new_copy
    monkeypatch.setattr(StagingArea, "new_copy", lambda *given: made.append(given[1]) or new_copy(*given))
    return made


def test_each_edits_and_tests_its_own_copy_and_parts_of_one_file_merge(project):
    write(project, {"a.txt": LINES})
    source = f'{WORK}await tool("edit_file", {{"path": "a.txt", "old": "line 20.", "new": "before"}})\n'
    source += 'return await parallel([work("x", "show"), work("y", "show")])'
    show = ToolCall("show")
    model = acting(x=[edit("a.txt", "line 1.", "x"), show], y=[edit("a.txt", "line 38.", "y"), show])
    before = contents(project, times=True)
    outcome = execute(source, model=model, allow_command={"show": "cat a.txt"}, approve_tool=["show"], **GRANTS)
    base = LINES.replace("line 20.", "before")
    seen = [json.loads(each)["output"] for each in outcome.result]
    assert seen == [base.replace("line 1.", "x"), base.replace("line 38.", "y")]
    assert changed(outcome) == {"a.txt": base.replace("line 1.", "x").replace("line 38.", "y")}
    assert (outcome.status, areas(), contents(project, times=True)) == ("succeeded", [], before)


def test_a_conflict_names_its_files_and_loses_neither_patch(project):
    def plan(name):
        return [[edit("a.txt", "one", name), ToolCall("write_file", {"path": f"{name}.txt", "text": name})]]

    source = BOTH + "[error] = [each for each in results if isinstance(each, MergeConflict)]\n"
    source += "return [error.files, error.patch, isinstance(error, StepError)]"
    outcome = execute(source, model=acting(x=plan("x"), y=plan("y")), **GRANTS)
    won = changed(outcome)["a.txt"].strip()
    [lost] = {"x", "y"} - {won}
    assert (outcome.status, changed(outcome)) == ("partial", {"a.txt": f"{won}\n", f"{won}.txt": won})
    files, patch, is_step_error = outcome.result
    assert (files, is_step_error) == (["a.txt"], True)
    assert f"-one\n+{lost}\n" in patch and f"b/{lost}.txt" in patch
    [failure] = outcome.failures
    assert failure.step == lost and "conflict with others in a.txt" in failure.error
    assert metaflow.blocking(metaflow.diff(outcome.run, refused=True)).decode().endswith(patch)


@pytest.mark.parametrize(
    ("x", "y", "conflicts"),
    [
        (ToolCall("move_file", {"path": "a.txt", "to": "c.txt"}), edit("a.txt", "one", "1"), None),
        (edit("a.txt", "one", "1"), edit("a.txt", "one", "1"), None),
        (ToolCall("delete_file", {"path": "a.txt"}), edit("a.txt", "one", "1"), ["a.txt"]),
        (*(ToolCall("write_file", {"path": "né w", "text": each}) for each in "ab"), ["né w"]),
        (*(ToolCall("write_file", {"path": each, "text": "t"}) for each in ("new", "new/file")), ["new"]),
    ],
)
def test_git_decides_what_conflicts(project, x, y, conflicts):
    source = BOTH.replace('"read_file"', '"move_file", "delete_file"')
    source += "return [each.files for each in results if isinstance(each, StepError)]"
    outcome = execute(source, model=acting(x=[x], y=[y]), **GRANTS)
    assert outcome.result == ([conflicts] if conflicts else [])
    assert conflicts or "1\n" in changed(outcome).values()


def test_one_that_fails_or_is_cancelled_merges_nothing(project):
    edited = asyncio.Event()

    async def reply(request):
        name = prompt(request)
        if name == "wait":
            await edited.wait()
        elif not turns(request):
            return ToolCall("write_file", {"path": name, "text": ""})
        elif name == "slow":
            edited.set()
            await asyncio.sleep(600)
        return REFUSAL if name == "failing" else "ok"

    source = f'import asyncio\n{WORK}slow = asyncio.create_task(work("slow"))\nawait agent("wait")\nslow.cancel()\n'
    source += 'await parallel([work("failing")], return_exceptions=True)\nreturn await work("good")'
    assert changed(execute(source, model=ScriptedModel(reply), **GRANTS)) == {"good": ""}


def test_function_tools_subagents_and_workflows_work_in_the_agents_copy(project):
    write(project, {"metaflow-workflows/peek.py": 'return await tool("read_file", {"path": "a.txt"})\n'})
    source = f"""{WORK}
seen = []

async def delegate() -> str:
    await agent("plain", tools=["edit_file"])
    await work("nested")
    seen.append(await workflow("peek"))
    return "ok"

await parallel([work("failing", delegate)], return_exceptions=True)
seen.append(await workflow("peek"))
await work("good", delegate)
return seen
"""
    plans = {"plain": [edit("a.txt", "one", "two")], "nested": [edit("a.txt", "two", "three")]}
    model = acting(failing=[ToolCall("delegate"), REFUSAL], good=[ToolCall("delegate")], **plans)
    outcome = execute(source, model=model, concurrency=1, **GRANTS)
    assert (outcome.result, changed(outcome)) == (["three\n", "one\n", "three\n"], {"a.txt": "three\n"})


def test_copies_are_few_and_pass_nothing_on(project, copies):
    plans = {f"n{n}": [ToolCall("write_file", {"path": f"n{n}", "text": ""}), ToolCall("look")] for n in range(6)}
    source = f'import asyncio\n{WORK}return await asyncio.gather(*(work(f"n{{n}}", "look") for n in range(6)))'
    look = {"allow_command": {"look": "sh -c 'ls -d n* *.log 2>/dev/null; touch left.log'"}, "approve_tool": ["look"]}
    outcome = execute(source, model=acting(**plans), concurrency=2, **look, **GRANTS)
    assert [json.loads(each)["output"] for each in outcome.result] == [f"n{n}\n" for n in range(6)]
    assert set(changed(outcome)) == set(plans) and set(copies) <= {"agents", "agent-1", "agent-2"}

    copies.clear()
    execute(f'{WORK}return await work("x")', model=acting(x=[]), **GRANTS)
    assert copies == []
    execute(f"{BOTH}return 1", model=acting(x=[READ], y=[READ]), **GRANTS)
    assert copies == ["agents"]

    copies.clear()
    source = f'{WORK}return [await work("x", "look") for _ in range(2)]'
    execute(source, model=acting(x=[ToolCall("look")]), **look, **GRANTS)
    assert copies == ["agent-1"]


def test_an_agent_reads_what_its_command_has_built(project):
    model = acting(x=[ToolCall("build"), ToolCall("read_file", {"path": "made.log"})])
    build = {"allow_command": {"build": "cp a.txt made.log"}, "approve_tool": ["build"]}
    outcome = execute(f'{WORK}return await work("x", "build")', model=model, **build, **GRANTS)
    assert (outcome.result, changed(outcome)) == ("one\n", {})


def test_a_wait_for_approval_inside_an_agent_keeps_its_edits(project):
    model = acting(x=[edit("a.txt", "one", "1"), ToolCall("show")])
    outcome = execute(
        f'{WORK}return await work("x", "show")', model=model, allow_command={"show": "cat a.txt"}, **GRANTS
    )
    assert (outcome.status, changed(outcome)) == ("waiting", {})
    outcome = decide(outcome, True, model=model)
    assert (json.loads(outcome.result)["output"], changed(outcome), len(model.requests)) == ("1\n", {"a.txt": "1\n"}, 3)


def test_a_resume_replays_a_conflict_as_it_was(project):
    model = acting(x=[edit("a.txt", "one", "x")], y=[edit("a.txt", "one", "y")])
    source = f'{BOTH}await ask("Go on?")\nreturn [isinstance(each, MergeConflict) for each in results]'
    waiting = execute(source, model=model, **GRANTS)
    files = changed(waiting)
    outcome = decide(waiting, Decision("answer", "yes"), model=model)
    assert (changed(outcome), len(model.requests)) == (files, 4)
    assert outcome.result == [files["a.txt"] != "x\n", files["a.txt"] != "y\n"]


KILL_IN_A_MERGE = """
import os, signal
from metaflow.staging.copies import WorkingCopy

def switch(self, tree, switch=WorkingCopy.switch):
    switch(self, tree)
    if self.home.name == "shared" and "y" in (self.root / "a.txt").read_text():
        os.kill(os.getpid(), signal.SIGKILL)

WorkingCopy.switch = switch
"""


@pytest.mark.parametrize("where", ["agent", "merge"])
def test_a_killed_run_resumes_to_the_same_files(project, server, tmp_path, where):
    write(project, {"a.txt": "x\n" + LINES + "z\n"})
    write(tmp_path, {"hook/sitecustomize.py": KILL_IN_A_MERGE})

    def reply(body):
        name, done = prompt_of(body), sum("tool_calls" in each for each in body["messages"])
        old, new = ("x", "xx") if name == "x" else ("z", "yz")
        if not done:
            return calls(("edit_file", {"path": "a.txt", "old": old, "new": new}))
        return Stall() if (name, where, len(server.requests)) == ("y", "agent", 4) else "ok"

    server.script = reply
    job = script(f'{WORK}return [await work("x"), await work("y")]', str(tmp_path / "job.py"))
    hook = {"PYTHONPATH": str(tmp_path / "hook")} if where == "merge" else {}
    process = start("exec", job, "--stage", "--allow-read", ".", "--allow-write", ".", env=hook)
    if where == "agent":
        eventually(lambda: len(server.requests) == 4)
        process.kill()
    process.communicate()
    assert process.returncode == -9
    outcome = metaflow.blocking(metaflow.resume("last"))
    assert (outcome.status, changed(outcome), areas()) == ("succeeded", {"a.txt": f"xx\n{LINES}yz\n"}, [])
    assert len(server.requests) == {"agent": 5, "merge": 4}[where]  # only the call that was cut off is sent again


def test_a_run_that_is_stopped_in_a_merge_has_not_merged(project, monkeypatch):
    model, merge = acting(x=[edit("a.txt", "one", "one more")]), agents.merge

    async def stopped_in_the_merge():
        job = asyncio.create_task(metaflow.execute(f'{WORK}return await work("x")', model=model, **GRANTS))
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(agents, "merge", lambda *given: loop.call_soon_threadsafe(job.cancel) and merge(*given))
        await asyncio.wait([job])

    asyncio.run(stopped_in_the_merge())
    monkeypatch.setattr(agents, "merge", merge)
    with metaflow.History() as history:
        stopped = history.outcome("last")
    assert (stopped.status, changed(stopped)) == ("interrupted", {})
    assert (changed(resume(stopped, model=model)), len(model.requests)) == ({"a.txt": "one more\n"}, 2)


@pytest.mark.parametrize("is_isolated", [True, False])
@pytest.mark.parametrize("step", [edit("a.txt", "one", "one more"), ToolCall("more")], ids=["edit", "command"])
def test_a_run_that_is_stopped_in_a_snapshot_keeps_what_the_call_did(project, is_isolated, step):
    source = f'return await agent("x", tools=["edit_file", "more"], isolated={is_isolated})'
    more = {"allow_command": {"more": "sh -c 'echo $(cat a.txt) more > a.txt'"}, "approve_tool": ["more"]}
    model, call, snapshot, calling = acting(x=[step]), StagedTools.call, WorkingCopy.snapshot, []

    async def stopped_in_the_snapshot(patch):
        job = asyncio.create_task(metaflow.execute(source, model=model, **more, **GRANTS))
        loop = asyncio.get_running_loop()

        def stop_and_snapshot(*given):
            if calling:
                loop.call_soon_threadsafe(job.cancel)
                eventually(calling.pop().cancelling)
            return snapshot(*given)

        patch.setattr(StagedTools, "call", lambda *given: calling.append(asyncio.current_task()) or call(*given))
        patch.setattr(WorkingCopy, "snapshot", stop_and_snapshot)
        await asyncio.wait([job])

    with pytest.MonkeyPatch.context() as patch:
        asyncio.run(stopped_in_the_snapshot(patch))
    outcome = metaflow.blocking(metaflow.resume("last", model=model))
    assert (outcome.status, changed(outcome), len(model.requests)) == ("succeeded", {"a.txt": "one more\n"}, 2)


def test_a_repair_reuses_the_answers_even_after_a_conflict_and_a_timed_command(project):
    both = BOTH.replace('"read_file"', '"check"')
    faulty = f'{both}if "exit_code" in str(results) and "42" in str(results):\n    raise ValueError("bug")\nreturn 1'
    model = acting(**{name: [edit("a.txt", "one", name), ToolCall("check")] for name in "xy"})
    check = {"allow_command": {"check": python("import time; print(42, time.time_ns())")}, "approve_tool": ["check"]}
    outcome = run(architect=architect(faulty, f"{both}return 1"), model=model, **check, **GRANTS)
    assert (outcome.status, outcome.repairs, len(model.requests)) == ("partial", 1, 6)
    assert changed(outcome) in ({"a.txt": "x\n"}, {"a.txt": "y\n"})


@pytest.mark.parametrize("value", ["True", "bool(goal)"])
def test_without_stage_it_is_an_error_before_anything_is_spent(project, value):
    source, model = f'return await agent("x", isolated={value})\n', acting(x=[])
    [finding] = metaflow.blocking(metaflow.check(source, goal="Go")).errors
    outcome = execute(source, goal="Go", model=model)
    assert "needs --stage" in finding.message and "needs --stage" in outcome.error
    assert (outcome.status, model.requests) == ("failed", [])


def test_it_works_in_a_rehearsal_and_under_mock(project):
    source = f"{BOTH}return results"
    assert metaflow.blocking(metaflow.check(source, **GRANTS)).findings == []
    assert (execute(source, mock=True, **GRANTS).status, areas()) == ("succeeded", [])


def test_only_a_staged_run_tells_the_architect(project):
    for options, is_told in (({}, False), (GRANTS, True)):
        run(architect=(writer := architect("return 1")), model=acting(), **options)
        told = json.dumps(writer.requests[0].messages)
        assert ("isolated=True" in told, "- change:" in told) == (is_told, is_told)


def test_the_architects_example_passes_a_rehearsal(project):
    example = prompt_files.read("architect/staging.md").split("```python\n")[1].partition("```")[0]
    gate = {"allow_command": {"tests": "true"}, "gate": "tests"}
    assert metaflow.blocking(metaflow.check(example, **gate, **GRANTS)).findings == []


def test_a_try_and_a_resume_go_through_isolated_agents(project):
    source = f'{WORK}return await pipeline(inputs["names"], work)'
    model = acting(**{name: [ToolCall("write_file", {"path": name, "text": ""})] for name in "xyz"})
    replies = iter([Decision("try", 1), None])
    options = {"inputs": {"names": list("xyz")}, "yes": False, "approve": lambda request: next(replies)}
    waiting = run(architect=architect(source), model=model, **options, **GRANTS)
    assert (waiting.waiting[0].details["quote"]["calls"], len(model.requests)) == (4, 2)
    stopped = decide(waiting, True, model=model, max_calls=6)
    assert stopped.status == "limited"
    assert (changed(resume(stopped, model=model, max_calls=99)), len(model.requests)) == (dict.fromkeys("xyz", ""), 6)


def test_git_in_an_agents_copy_shows_its_edits_and_nothing_of_an_earlier_agent(project):
    status = {"allow_command": {"status": "sh -c 'git status --short; git add -A'"}, "approve_tool": ["status"]}
    model = acting(
        failing=[edit("a.txt", "one", "1"), ToolCall("status"), REFUSAL],
        good=[edit("src/b.txt", "two", "2"), ToolCall("status")],
    )
    source = f'{WORK}await parallel([work("failing", "status")], return_exceptions=True)\n'
    execute(f'{source}return await work("good", "status")', model=model, **status, **GRANTS)
    seen = [json.loads(each.messages[-1]["content"])["output"] for each in model.requests if turns(each) == 2]
    assert seen == [" M a.txt\n", " M src/b.txt\n"]


def test_an_empty_folder_outlasts_another_agents_file_in_it(project):
    (project / "empty").mkdir()
    write_in_it = ToolCall("write_file", {"path": "empty/new", "text": ""})
    model = acting(failing=[write_in_it, REFUSAL], good=[ToolCall("list_files", {"path": "empty"})])
    source = f'{WORK}await parallel([work("failing")], return_exceptions=True)\nreturn await work("good", "list_files")'
    assert execute(source, model=model, **GRANTS).result == "[]"


def test_a_read_of_the_shared_files_waits_for_a_merge(project, monkeypatch):
    half_merged, was_read = threading.Event(), threading.Event()
    check_out, call = WorkingCopy._check_out, StagedTools.call

    def pause_in_the_merge(copy, *given):
        if copy.home.name == SHARED:
            half_merged.set()
            was_read.wait()
        check_out(copy, *given)

    async def read_during_the_merge(tools, name, arguments):
        if name != "read_file":
            return await call(tools, name, arguments)
        assert await asyncio.to_thread(half_merged.wait, 60)
        tools.lock.acquire = lambda acquire=tools.lock.acquire: was_read.set() or acquire()
        try:
            return await call(tools, name, arguments)
        finally:
            was_read.set()

    monkeypatch.setattr(WorkingCopy, "_check_out", pause_in_the_merge)
    monkeypatch.setattr(StagedTools, "call", read_during_the_merge)
    source = f'{WORK}return await parallel([work("x"), tool("read_file", {{"path": "a.txt"}})])'
    outcome = execute(source, model=acting(x=[edit("a.txt", "one", "1")]), **GRANTS)
    assert (outcome.error, outcome.result[1]) == (None, "1\n")
