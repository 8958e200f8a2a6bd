"""Tools through the command line, with a scripted provider and real servers and commands."""

import json
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.harness import ROOT, cli, eventually, finish, script, start
from tests.models.server import Stall, calls, schema_of
from tests.tools.helpers import BIN, running, write


def results(body):
    return [each["content"] for each in body["messages"] if each["role"] == "tool"]


def wire_name(body, ending):
    return next(name for each in body["tools"] if (name := each["function"]["name"]).endswith(ending))


def recorded(program, *arguments):
    """An mcpServers entry that adds its process id to the file `pids`."""
    return {"command": "sh", "args": ["-c", 'echo $$ >> ../pids; exec "$@"', "sh", str(BIN / program), *arguments]}


def assert_all_gone(work, count):
    pids = (work.parent / "pids").read_text().split()
    assert len(pids) == count
    eventually(lambda: not any(map(running, pids)))


def test_a_tool_runs_beside_a_schema_though_the_server_skips_tools_under_one(work, serve):
    def reply(body):
        if "response_format" in body:
            return {"code": "".join(results(body)).strip() or "a guess"}
        return "I have it." if results(body) else calls(("read_file", {"path": "code.txt"}))

    server = serve(reply)
    write(work, {"code.txt": "7391"})
    source = 'class Found(BaseModel):\n    code: str\nreturn await agent("Code?", tools=["read_file"], schema=Found)'
    assert cli("exec", script(source), "--allow-read", ".", "--json").json["result"] == {"code": "7391"}
    assert [schema_of(each) is not None for each in server.requests] == [False, False, True]


def test_the_calls_of_one_turn_run_at_once(work, serve):
    """Each command ends only once the other has started."""
    serve(lambda body: " ".join(results(body)) or calls(("a", {}), ("b", {})))
    flags = ["--call-timeout", 60]
    for own, other in ("ab", "ba"):
        command = f"touch {own}; until [ -e {other} ]; do sleep 0.05; done; echo met-{other}"
        flags += ["--allow-command", f"{own}=sh -c '{command}'", "--approve-tool", own]
    out = cli("exec", script('return await agent("Go", tools=["a", "b"])'), *flags).out
    assert out.index("met-b") < out.index("met-a")


def test_real_servers_read_freely_act_once_approved_and_are_gone_afterwards(work, serve):
    def git(*arguments):
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout

    git("init", "-q")
    git("-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-q", "--allow-empty", "-m", "First")
    servers = {"git": recorded("mcp-server-git", "-r", "."), "time": recorded("mcp-server-time")}
    write(work, {"mcp.json": json.dumps({"mcpServers": servers})})

    def reply(body):
        if results(body):
            return "\n".join(results(body))
        trip = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        branches = [{"repo_path": str(work), "branch_name": name} for name in ("wanted", "unwanted")]
        return calls((wire_name(body, "convert_time"), trip), *((wire_name(body, "branch"), b) for b in branches))

    server = serve(reply)
    source = 'return await agent("Go", tools=["time.convert_time", "git.git_create_branch"])'
    waiting = cli("exec", script(source), "--mcp", "mcp.json", "--yes", "--json", exits=3).json
    ids = {each["details"]["arguments"]["branch_name"]: each["id"] for each in waiting["waiting"]}
    assert set(ids) == {"wanted", "unwanted"} and "wanted" not in git("branch")
    assert_all_gone(work, 2)

    cli("approve", waiting["run"], "--request", ids["wanted"], exits=3)
    out = cli("reject", waiting["run"], "--request", ids["unwanted"], "--reason", "one is enough").out
    assert "21:00" in out and "Created branch 'wanted'" in out and "refused this call: one is enough" in out
    assert " wanted" in git("branch") and "unwanted" not in git("branch") and len(server.requests) == 2
    assert_all_gone(work, 6)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_no_server_or_command_outlives_a_run_that_is_stopped(work, serve, number):
    serve(Stall())
    write(work, {"mcp.json": json.dumps({"mcpServers": {"time": recorded("mcp-server-time")}})})
    slow = "slow=sh -c 'sleep 600 & echo $$ $! >> ../pids; touch started; wait'"
    flags = ("--mcp", "mcp.json", "--allow-command", slow, "--approve-tool", "slow")
    process = start("exec", script('return await tool("slow")'), *flags)
    try:
        eventually((work / "started").exists, 120)
        process.send_signal(number)
    finally:
        done = finish(process)
    assert done.code == (130 if number == signal.SIGINT else -number)
    assert_all_gone(work, 3)


def test_the_example_edits_until_the_tests_pass(work, serve):
    shutil.copytree(ROOT / "examples/durations", work, dirs_exist_ok=True)
    tests = (work / "tests/test_durations.py").read_text()
    server = serve(
        [
            calls(("edit_file", {"path": "tests/test_durations.py", "old": "7200", "new": "720"})),
            calls(("edit_file", {"path": "src/durations.py", "old": "360}", "new": "3600}"})),
            "All tests pass now.",
            calls(("edit_file", {"path": "src/durations.py", "old": "total = int", "new": "total += int"})),
            "The units are added up.",
        ]
    )
    command = f"tests={shlex.quote(sys.executable)} -B -m unittest discover -s tests -t ."
    grants = ("--allow-read", ".", "--allow-write", "src", "--allow-command", command, "--approve-tool", "tests")
    asked = cli("exec", ROOT / "examples/fix_until_green.py", *grants, exits=3)
    assert '+UNITS = {"s": 1, "m": 60, "h": 3600}' in asked.err
    result = cli("approve", "last", "--always", "--json").json["result"]
    assert len(result["changes"]) == 2 and result["test_output"].rstrip().endswith("OK")
    assert (work / "tests/test_durations.py").read_text() == tests and results(server.requests[1])[0].startswith(
        "Error"
    )
