"""What `Agent.generate()` gives. All of it is plain data, so a script can return it."""

from dataclasses import dataclass
from typing import Any

from metaflow_sandbox.language.errors import StepError


@dataclass(slots=True)
class Tokens:
    """The model calls of one agent call, with those of its delegates, judges and hooks."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def count(self, usage: dict[str, Any]) -> None:
        self.calls += 1
        self.input_tokens += usage.get("input_tokens", 0)
        self.output_tokens += usage.get("output_tokens", 0)


@dataclass(frozen=True, slots=True)
class Delegation:
    """A task that a supervisor handed out. `error` says why it failed, fell short or was not run."""

    delegate: str
    prompt: str
    iteration: int
    result: Any = None
    error: str | None = None


@dataclass
class Generation:
    result: Any
    text: str
    outputs: dict[str, Any]
    steps: list[Delegation]
    tool_results: list[dict[str, Any]]
    """The agent's own tool calls that succeeded, each `{name, arguments, result}`."""
    usage: Tokens
    complete: bool
    reason: str | None
    """Why it is not complete."""

    def __post_init__(self) -> None:
        self._shortfall = None if self.reason is None else StepError(f"incomplete: {self.reason}")

    def dismiss(self) -> None:
        """Accept an incomplete result, so that the run is not partial. It stays listed."""
        if self._shortfall is not None:
            self._shortfall.dismiss()
