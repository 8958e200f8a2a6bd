"""Reviews every file, and has sceptics check each finding. Inputs: files (a folder); optional focus (what to look for),
sceptics. Result: {"findings": [{"path", "line", "severity", "problem", "fix", "verdict"}], worst first, "refuted" (the
same, for findings that did not stand), "files": [{"path", "status": "reviewed", "skipped" or "failed", "note"}]}.
"""

import re
from typing import Annotated

from pydantic import BeforeValidator

SEVERITIES = ("high", "medium", "low")
GENERATED = re.compile(r"(\.lock|-lock\.(json|yaml)|\.min\.(js|css)|\.(js|css)\.map|(^|/)go\.sum)$")


def as_files(value):
    return [{"path": "input", "text": value}] if isinstance(value, str) else value


class File(BaseModel):
    path: str
    text: str


class Inputs(BaseModel, extra="forbid"):
    files: Annotated[list[File], BeforeValidator(as_files)] = Field(description="A folder, a glob or one file")
    focus: str = Field(goal or "Find the bugs.", description="What to look for")
    sceptics: int = Field(3, ge=1, le=15, description="How many try each finding")
    piece_tokens: int = Field(3000, ge=200, description="The most of a file that one call is shown")


class Finding(BaseModel):
    line: int
    problem: str = Field(description="What goes wrong, and for what input")
    fix: str
    severity: Literal["high", "medium", "low"]


class Review(BaseModel):
    findings: list[Finding] = Field(description="Empty if there is nothing to report")


def lines_of(file):
    return file.text.removesuffix("\n").split("\n")  # not splitlines(): an editor does not count a form feed


def read(file, code):
    prompt = (
        f"{given.focus}\n\nReview this code, which may be one part of its file. Report only what you can point to, "
        "by the line numbers shown, and in the language of this request."
    )
    return agent(prompt, context={file.path: code}, schema=Review, name=file.path)


async def review(file):
    """The file's row, and its findings, each with the code that it was made from."""
    if not file.text.strip() or GENERATED.search(file.path):
        return {"path": file.path, "status": "skipped", "note": "generated" if file.text.strip() else "empty"}, []
    lines = lines_of(file)
    pieces = chunks("\n".join(f"{number}: {line}" for number, line in enumerate(lines, 1)), given.piece_tokens)
    answers = await parallel([read(file, piece) for piece in pieces], return_exceptions=True)
    errors = [str(answer) for answer in answers if isinstance(answer, StepError)]
    found = {}
    for piece, answer in zip(pieces, answers, strict=True):
        for each in [] if isinstance(answer, StepError) else answer.findings:
            line = each.line if 1 <= each.line <= len(lines) else None
            row = {"path": file.path, "line": line, "severity": each.severity, "problem": each.problem, "fix": each.fix}
            found[line, each.problem] = (row, piece)
    row = {"path": file.path, "status": "failed" if errors else "reviewed", "note": "; ".join(errors)}
    return row, list(found.values())


given = read_inputs(Inputs)
phase("Review")
reviews = await pipeline(given.files, review)
found = [pair for _, pairs in reviews for pair in pairs]

phase("Verify")
claims = [{"claim": row["problem"], "path": row["path"], "line": row["line"], "evidence": code} for row, code in found]
checks = []
for some in batched(claims, 200):  # each claim carries its code, and one request has a size limit
    checks += await workflow("verify", {"claims": some, "sceptics": given.sceptics})
findings = [{**row, "verdict": check["verdict"]} for (row, _), check in zip(found, checks, strict=True)]
findings.sort(key=lambda row: SEVERITIES.index(row["severity"]))
return {
    "findings": [row for row in findings if row["verdict"] != "refuted"],
    "refuted": [row for row in findings if row["verdict"] == "refuted"],
    "files": [row for row, _ in reviews],
}
