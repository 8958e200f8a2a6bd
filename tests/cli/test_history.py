import json
from pathlib import Path

from tests.harness import cli, script


def test_runs_and_show():
    assert "no runs yet" in cli("runs").err
    source = 'return [{"n": "007", "label": await agent("Label it", name="Labeller")}]'
    done = cli("exec", script(source), "--mock", "--json").json
    [listed] = cli("runs", "--json").json
    assert (listed["run"], listed["status"], listed["usage"]["calls"]) == (done["run"], "succeeded", 1)
    assert done["run"] in cli("runs").out
    assert all(part in cli("show", done["run"][:4]).out for part in (source, "Labeller", "succeeded", "--mock"))
    assert cli("show", "last", "--script").out == source + "\n"
    shown = cli("show", "last", "--json").json
    assert {name: shown[name] for name in done} == done
    assert "user: Label it" in cli("show", "last", "--step", shown["steps"][0]["step"]).out
    cli("show", "last", "-o", "again.jsonl")
    assert json.loads(Path("again.jsonl").read_text()) == done["result"][0]


def test_a_saved_script_is_a_plain_file_and_a_command():
    cli("exec", script('return goal + inputs["x"]'), "--goal", "Two\nlines ", "-i", "x=1")
    cli("save", "last", "nightly")
    assert Path("metaflow-workflows/nightly.py").read_text().endswith('return goal + inputs["x"]')
    assert cli("exec", "nightly", "-i", "x=2").out == "Two\nlines 2\n"
    assert {each["name"]: each["origin"] for each in cli("workflows", "--json").json}["nightly"] == "project"
    cli("exec", script("return 1"))
    for name, said in [("nightly", "--overwrite"), ("map", "built-in"), ("../up", "cannot name")]:
        assert said in cli("save", "last", name, exits=2).err


def test_pruning_keeps_what_waits_and_deleting_does_not():
    cli("exec", script("return 1"))
    waiting = cli("exec", script('return await ask("?")'), "--json", exits=3).json["run"]
    assert cli("runs", "--json", "--prune").json == {"deleted": []}
    cli("runs", "--prune", 0)
    assert [each["run"] for each in cli("runs", "--json").json] == [waiting]
    assert cli("runs", "--delete", "last", "--json").json == {"deleted": [waiting]}


def test_threads_are_listed_shown_and_deleted(server):
    cli("exec", script('return await agent("I am Ada", thread="chat")'), "--thread", "t1", "--resource", "ada")
    assert [(each["resource"], each["thread"]) for each in cli("threads", "--json").json] == [("ada", "t1")]
    assert "user: I am Ada" in cli("threads", "show", "t1").out
    cli("threads", "delete", "t1", "--resource", "bob", exits=2)
    cli("threads", "delete", "t1")
    assert cli("threads", "--json").json == []


def test_doctor_says_why_and_shows_no_key():
    done = cli("doctor", env={"GROQ_API_KEY": "gsk-secret-value"})
    assert all(part in done.out for part in ("groq/", "GROQ_API_KEY is set", "runs.db", "isolation"))
    assert "secret-value" not in done.out + done.err


def test_check_exits_1_on_an_error_and_prints_the_graph():
    bad = cli("check", script("x = 1\nreturn y"), "--json", exits=1).json
    assert (bad["ok"], bad["findings"][0]["line"], bad["findings"][0]["severity"]) == (False, 2, "error")
    good = script('return await parallel([agent(row) for row in inputs["rows"]])')
    rows = json.dumps({"rows": [f"row {n}" for n in range(5000)]})
    assert cli("check", good, "-i", rows, "--json").json["calls"] == 5000
    assert "× 5,000" in cli("check", good, "-i", rows).err
    assert cli("check", good, "-i", rows, "--graph").out.startswith("flowchart")
