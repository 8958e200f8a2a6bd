"""The command line as a user meets it: a real process, with no terminal or with a pseudo-terminal."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "metaflow"]


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def start(*arguments, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), encoding="utf-8", **pipes)


def finish(process, stdin=None):
    try:
        out, err = process.communicate(stdin, timeout=240)
    finally:
        process.kill()
    assert "Traceback (most recent call last)" not in err, err
    return Done(process.returncode, out, err)


def cli(*arguments, exits=0, stdin=None, env=None, **options):
    """Run `metaflow` to its end, and check its exit code unless `exits` is None."""
    piped = {} if stdin is None else {"stdin": subprocess.PIPE}
    done = finish(start(*arguments, env=env, **piped, **options), stdin)
    assert exits in (None, done.code), f"exit {done.code}, not {exits}:\n{done.err}\n{done.out}"
    return done


def script(source, name="job.py"):
    Path(name).write_text(source, encoding="utf-8")
    return name


def fenced(source):
    """A script as an architect sends it."""
    return f"Here it is.\n```python\n{source}\n```"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Terminal:
    """`metaflow` with stdin and stderr on a pseudo-terminal."""

    def __init__(self, *arguments, env=None):
        self._master, slave = pty.openpty()
        env = {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "50"} | (env or {})
        self.process = start(*arguments, env=env, stdin=slave, stderr=slave, start_new_session=True)
        os.close(slave)
        self.raw, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.process.kill()
        self.process.communicate()
        os.close(self._master)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", self.raw.decode(errors="replace"))

    def expect(self, text):
        while (at := self.text.find(text, self._seen)) < 0:
            assert self._read(), f"it ended without {text!r}:\n{self.text}"
        self._seen = at + len(text)

    def reply(self, prompt, line):
        self.expect(prompt)
        os.write(self._master, line.encode() + b"\n")

    def finish(self):
        while self._read():
            pass
        return Done(self.process.wait(), self.process.stdout.read(), self.text)

    def _read(self):
        assert select.select([self._master], [], [], 120)[0], f"it hangs:\n{self.text}"
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        self.raw += data
        return bool(data)
