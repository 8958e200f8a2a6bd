"""The phases of an engine's start, and when one of them counts as stalled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

StartPhase = Literal["start", "wait", "download", "quantise", "load kept", "load"]
StartMode = Literal["usual", "rebuild", "unkept"]
"""`rebuild` discards the kept weights first. `unkept` quantises in memory, and writes nothing."""

IDLE_SECONDS = 45
_IDLE_DOWNLOAD_SECONDS = 360
"""The hub's client has timeouts of its own, and retries, which come first."""
_SILENT_SECONDS = 2 * 3600
"""A phase may keep the CPU busy and still never end."""
_LEAST_CPU_SECONDS = 0.05


class ReportPhase(Protocol):
    """Tells the host which phase the start is in. `progress` runs from 0 to 1, and with None the text is a notice."""

    def __call__(self, phase: StartPhase, text: str, progress: float | None = None, /) -> None: ...


@contextmanager
def reported(phase: StartPhase, text: str, report: ReportPhase) -> Iterator[None]:
    report(phase, text, 0.0)
    yield
    report(phase, text, 1.0)


@dataclass
class StallDetector:
    """It is told of the time that passes, and reads no clock, so a machine that was asleep has not stalled."""

    phase: StartPhase = "start"
    silent_seconds: float = 0
    """Since the engine's last report."""
    _idle_seconds: float = 0
    _cpu_seconds: float = 0

    def note_report(self, phase: StartPhase) -> None:
        self.phase, self.silent_seconds, self._idle_seconds = phase, 0, 0

    def stalled_for(self, passed: float, cpu_seconds: float) -> float | None:
        """The seconds without progress, once they are too many. `cpu_seconds` is the process's total."""
        self.silent_seconds += passed
        self._idle_seconds += passed
        # A process that this one waits for is watched by its own host.
        if self.phase == "wait" or cpu_seconds - self._cpu_seconds >= _LEAST_CPU_SECONDS:
            self._idle_seconds, self._cpu_seconds = 0, cpu_seconds
        if self._idle_seconds >= (_IDLE_DOWNLOAD_SECONDS if self.phase == "download" else IDLE_SECONDS):
            return self._idle_seconds
        return self.silent_seconds if self.silent_seconds >= _SILENT_SECONDS else None
