import json
from pathlib import Path

from metaflow.testing import ToolCall
from tests.architect.helper import REFUSAL, files
from tests.workflows.helper import opinion, run


def finding(line, problem, severity="low"):
    return {"line": line, "problem": problem, "fix": "Mend it.", "severity": severity}


def test_every_file_is_accounted_for_and_findings_are_verified():
    def rule(ask):
        if "claim" in ask.data:
            claim = json.loads(ask.data["claim"])
            assert claim["evidence"] == "1: x = 1\n2: y = x / 0"
            return opinion("refuted" if claim["claim"] == "imagined" else "supported")
        found = [finding(99, "nowhere"), finding(1, "imagined"), finding(2, "zero", "high")]
        return {"findings": found} if "a.md" in ask.data else REFUSAL if "b.md" in ask.data else {"findings": []}

    folder = [*files(a="x = 1\ny = x / 0\n", b="z", c="ok", d=" \n"), {"path": "uv.lock", "text": "pins"}]
    result, _ = run("code-review", rule, "partial", files=folder)
    assert [row["status"] for row in result["files"]] == ["reviewed", "failed", "reviewed", "skipped", "skipped"]
    assert [(row["problem"], row["line"]) for row in result["findings"]] == [("zero", 2), ("nowhere", None)]
    assert [row["problem"] for row in result["refuted"]] == ["imagined"]


def test_a_long_file_is_reviewed_in_pieces_under_its_own_line_numbers():
    lines = [f"value_{number} = {number}" for number in range(1, 301)]
    _, worker = run("code-review", lambda ask: {"findings": []}, files=files(a="\n".join(lines)), piece_tokens=400)
    assert len(worker.asks) > 3
    assert "".join(worker.given("a.md")).split("\n") == [f"{n}: {line}" for n, line in enumerate(lines, 1)]


def research(call, findings, report="Tea is hot [1]."):
    def rule(ask):
        if ask.request.tools:
            claims = [{"claim": claim, "quote": "", "source": source} for claim, source in findings]
            return {"findings": claims} if ask.request.messages[-1]["role"] == "tool" else call
        if "claim" in ask.data:
            claim = json.loads(ask.data["claim"])
            return opinion("supported" if claim["claim"] in claim["evidence"] else "refuted")
        return ["heat", "colour"] if ask.schema else report

    Path("notes").mkdir()
    Path("notes/tea.md").write_text("Tea is hot.\n")
    return run("research", rule, settings={"allow_read": ["notes"]}, question="Tea?", tools="search_files, read_file")


def test_a_source_counts_only_if_a_tool_showed_it():
    findings = [("Tea is hot", source) for source in ("notes/tea.md", "notes/tea", "a.md", "https://tea.example", "")]
    result, worker = research(
        ToolCall("search_files", {"pattern": "Tea"}), [*findings, ("Tea is blue", "notes/tea.md")]
    )
    assert result["findings"] == [{"claim": "Tea is hot", "source": "notes/tea.md"}]
    assert [row["reason"] for row in result["dropped"]] == ["no tool showed this source"] * 4 + ["refuted"]
    assert result["report"] == "Tea is hot [1].\n\n## Sources\n\n1. notes/tea.md"
    assert set(worker.given("angle")) == {"heat", "colour"}


def test_the_writer_cannot_add_a_source():
    report = "Hot [1], sweet [2], see https://tea.example/more."
    result, _ = research(ToolCall("read_file", {"path": "notes/tea.md"}), [("Tea is hot", "notes/tea.md")], report)
    assert result["report"].startswith("Hot [1], sweet [unverified], see [unverified].\n")


def test_a_file_that_could_not_be_read_is_no_source():
    result, _ = research(ToolCall("read_file", {"path": "notes/gin.md"}), [("gin", "notes/gin.md")])
    assert (result["findings"], result["report"]) == ([], "Nothing that the tools showed could be verified.")


def test_a_search_that_echoes_its_query_does_not_make_that_a_source():
    result, _ = research(ToolCall("search_files", {"pattern": "gin.example"}), [("gin", "gin.example")])
    assert result["findings"] == []
