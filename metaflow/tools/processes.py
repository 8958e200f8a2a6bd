"""What commands and MCP servers share: finding the program, and running it under the keeper."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from metaflow.errors import UsageError
from metaflow.tools import keeper


def require_posix(origin: str) -> None:
    if os.name != "posix":
        raise UsageError(f"{origin} needs Linux or macOS. On Windows, run metaflow under WSL.")


def find_program(program: str, folder: Path, environment: Mapping[str, str], origin: str) -> str:
    """The program's full path. It is looked up once, so that no file written later can take its name."""
    require_posix(origin)
    if "/" in program:
        found, where = shutil.which(folder / Path(program).expanduser()), f"(the working folder is {folder})"
    else:
        found, where = shutil.which(program, path=environment.get("PATH")), "on PATH"
    if found is None:
        advice = f"To set a variable, write `env {program} ...`" if "=" in program else "Install it, or give its path"
        raise UsageError(f"{origin}: there is no executable {program!r} {where}. {advice}.")
    return str(Path(found).absolute())


def kept(argv: Sequence[str], report: int) -> list[str]:
    """The command line that runs `argv` under the keeper. Start it in a new session."""
    return [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid()), str(report), *argv]
