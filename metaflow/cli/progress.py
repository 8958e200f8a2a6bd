"""Live progress on stderr. A finished step gets a line; in a terminal, those under way are shown below."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from metaflow import events
from metaflow.cli.tally import Row, Tally
from metaflow.cli.terminal import duration, one_line, say, spending
from metaflow.display import escaped
from metaflow.usage import Usage

_QUIET_SECONDS = 15.0
"""Without a terminal, how long a fan-out may run between two lines."""
_TAIL = 4000


class Progress:
    def __init__(self) -> None:
        self.live = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._tally, self._usage = Tally(), Usage()
        self._began = self._spoke = time.time()
        self._display: Any = None
        self._held: list[str] | None = None
        self._notice = self._failure = self._text = self._writer = ""

    @property
    def elapsed(self) -> float:
        return time.time() - self._began

    def hear(self, event: events.Event) -> None:
        if self._failure:  # if it is the end of the run, the ending says it
            if not isinstance(event, events.Finish):
                self.write(self._failure)
            self._failure = ""
        match event:
            case events.StepStart():
                self._tally.start(event)
            case events.StepFinish():
                self._usage += event.usage
                self._settle(self._tally.finish(event))
                self._retract(event.step)
            case events.TextDelta():
                self._text = (self._text if event.step == self._writer else "")[-_TAIL:] + event.text
                self._writer = event.step
            case events.StepRetry():
                self._retract(event.step)
            case _:
                self._announce(event)
        if self._display is None and self._held is None:
            self._keep_in_sight()

    def _announce(self, event: events.Event) -> None:
        match event:
            case events.Notice() | events.Print() if getattr(event, "progress", None) is None:
                self._notice = ""
                self.write(event.text.removesuffix("\n"))
            case events.Notice(text, part) if part is not None:
                self._notice = f"{text} {part:.0%}" if part < 1 else ""
            case events.Phase(title):
                self.write(f"── {one_line(title)}")
            case events.Script(state="failed"):
                self._settle(self._tally.abandon())
                self._failure = f"Script {event.number} failed: {event.error}"
            case events.Script(approval=dict(details)):
                from metaflow.cli.screens import show_script

                self.pause()
                show_script(details)
            case events.Finish():
                self._settle(self._tally.abandon())

    def write(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
        elif self._display is not None:
            self._display.console.print(escaped(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            say(text)
        self._spoke = time.time()

    def pause(self) -> None:
        if self._display is not None:
            self._display.stop()
            self._display = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing is written over a question. What happens meanwhile follows it, and the wait is not counted."""
        self.pause()
        self._held, asked = [], time.time()
        try:
            yield
        finally:
            lines, self._held = self._held, None
            self._began += time.time() - asked
            for line in lines:
                self.write(line)

    def _retract(self, step: str) -> None:
        if step == self._writer:
            self._text = self._writer = ""

    def _settle(self, rows: list[Row]) -> None:
        for row in rows:
            mark = "■" if row.running else "✗" if row.failed else "✓"
            self.write(f"{'  ' * row.depth}{mark} {row.describe(time.time())}")

    def _keep_in_sight(self) -> None:
        if self.live:
            from metaflow.cli.live import start_display

            self._display = start_display(self._state)
        elif time.time() - self._spoke > _QUIET_SECONDS:
            lines = [f"… {row.describe(time.time())}" for row in self._tally.unsettled() if row.running]
            if lines or self._notice:
                self.write("\n".join(filter(None, [self._notice, *lines])))

    def _state(self) -> tuple[list[Row], str, str]:
        """Called from the display's thread."""
        totals = f"{spending(self._usage.to_json())}, {duration(self.elapsed)}"
        return self._tally.unsettled(), self._text, self._notice or totals
