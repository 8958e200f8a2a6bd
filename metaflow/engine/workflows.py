"""Saved and built-in workflows: plain script files, found by name."""

import ast
import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from metaflow.data import read_text
from metaflow.errors import UsageError
from metaflow.settings.places import config_folder

FOLDER = "metaflow-workflows"
_NAME = re.compile(r"\w[\w-]{0,63}")
_GOAL = "# Goal: "


@dataclass(frozen=True)
class Workflow:
    name: str
    origin: str
    """built-in, project or user."""
    path: Path

    @property
    def source(self) -> str:
        return read_text(self.path)

    @property
    def description(self) -> str:
        """The first paragraph of its docstring, or else the goal that it was saved with."""
        source = self.source
        try:
            text = ast.get_docstring(ast.parse(source))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            text = None
        return " ".join((text or default_goal(source)).partition("\n\n")[0].split())


def workflows(folder: str) -> dict[str, Workflow]:
    """The project's own hide the user's. A folder may be anybody's, so nothing hides a built-in one."""
    from metaflow.architect import built_in_workflows

    found = {
        path.stem: Workflow(path.stem, origin, path)
        for origin in ("user", "project")
        for path in sorted(_place(folder, origin).glob("*.py"))
        if _NAME.fullmatch(path.stem)
    }
    return found | {name: Workflow(name, "built-in", path) for name, path in built_in_workflows().items()}


def find(name: str, folder: str) -> Workflow:
    known = workflows(folder)
    if name not in known:
        near = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name[:100], known, 1))
        raise UsageError(f"There is no file or workflow named {name!r}.{near} The workflows: {', '.join(known)}.")
    return known[name]


def save(name: str, source: str, goal: str, folder: str, *, origin: str, overwrite: bool) -> Path:
    from metaflow.data import write_files

    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a workflow. Use up to 64 letters, digits, _ and -.")
    if (known := workflows(folder).get(name)) and known.origin == "built-in":
        raise UsageError(f"{name} is a built-in workflow. Pick another name.")
    if goal and not default_goal(source):
        source = "".join(f"{_GOAL}{line}\n" for line in re.split(r"\r\n|[\r\n\0]", goal)) + source
    place = _place(folder, origin)
    write_files({f"{name}.py": source}, str(place), overwrite)
    return place / f"{name}.py"


def default_goal(source: str) -> str:
    """What `goal` is when none is given: the `# Goal:` lines at the top."""
    header = re.match(f"(?:{_GOAL}.*\n)*", source)
    return "\n".join(line.removeprefix(_GOAL) for line in header[0].split("\n")[:-1]) if header else ""


def _place(folder: str, origin: str) -> Path:
    return Path(folder) / FOLDER if origin == "project" else config_folder() / "workflows"
