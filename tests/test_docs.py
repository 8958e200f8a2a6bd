"""Every example in the README and the docs runs, against invented answers.

By its fence: `python` is a script, with its inputs in a comment on the line above; `python program` is a trusted
program; in `sh`, each `metaflow` command must end with a result, or as its `# exits N` says.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import metaflow
from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"(?:<!-- inputs: (.*) -->\n)?^```(.*)\n((?s:.*?))^```$", re.MULTILINE)


def blocks(page, fence):
    return [match for match in FENCE.finditer(page.read_text(encoding="utf-8")) if match[2] == fence]


def examples(fence):
    return [
        pytest.param(match, id=f"{page.stem}-{at}") for page in PAGES for at, match in enumerate(blocks(page, fence), 1)
    ]


@pytest.fixture(autouse=True)
def in_a_copy_of_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    monkeypatch.setenv("METAFLOW_MOCK", "1")
    monkeypatch.setenv("METAFLOW_YES", "1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("block", examples("python"))
def test_a_script(block):
    outcome = metaflow.blocking(metaflow.execute(block[3], goal="A goal", inputs=json.loads(block[1] or "{}")))
    assert outcome.status in ("succeeded", "partial"), outcome.error


@pytest.mark.parametrize("block", examples("python program"))
def test_a_program(block):
    Path("program.py").write_text(block[3], encoding="utf-8")
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.stem)
def test_the_commands_of_a_page_in_order(page):
    lines = "".join(match[3] for match in blocks(page, "sh")).replace("\\\n", "").splitlines()
    for line in lines:
        if (command := line.removeprefix("uv run --extra local ")).startswith("metaflow "):
            done = subprocess.run(command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            stated = re.search(r"# exits (\d+)", command)
            assert done.returncode in ([int(stated[1])] if stated else [0, 5]), f"{command}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page_and_the_command_line_page_every_command_and_option():
    from metaflow.cli import cli

    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    reference = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    assert [name for name in cli.commands if f"`{name}" not in reference] == []
    options = {each for command in cli.commands.values() for p in command.params for each in p.opts if each[:2] == "--"}
    assert [each for each in options if each not in manual] == []
