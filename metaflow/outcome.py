"""How a run ended, and what it may be waiting for."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from metaflow.usage import Usage

Json = dict[str, Any]
Status = Literal[
    "queued", "running", "succeeded", "failed", "waiting", "limited", "partial", "fallback", "declined", "interrupted"
]
FINAL: tuple[Status, ...] = ("succeeded", "partial", "fallback", "declined")
"""A run in one of these states has nothing left to do."""


@dataclass(frozen=True)
class Failure:
    """A step that failed for good."""

    step: str
    error: str
    line: int | None = None
    dismissed: bool = False
    """The script made up for it, so it does not make the run partial."""


@dataclass(frozen=True)
class Request:
    """Something that only a person can decide."""

    id: str
    kind: Literal["script", "question", "tool", "unknown-outcome", "limit"]
    question: str
    schema: Json | None = None
    """For a question, what the answer must fit."""
    details: Json = field(default_factory=dict)
    """What to show with the question. docs/library.md lists the fields of each kind."""


@dataclass(frozen=True)
class Decision:
    """A person's reply to a Request.

    `value` is the answer, the edited script, the remark to the architect, or the reason for a rejection.
    """

    action: Literal["approve", "reject", "always", "answer", "edit", "revise"]
    value: Any = None


@dataclass(frozen=True)
class Outcome:
    run: str
    status: Status
    result: Any = None
    script: str | None = None
    """The source of the last script."""
    repairs: int = 0
    failures: tuple[Failure, ...] = ()
    error: str | None = None
    waiting: tuple[Request, ...] = ()
    usage: Usage = field(default_factory=Usage)
    resumable: bool = False

    def to_json(self) -> Json:
        return vars(self) | {
            "failures": [asdict(each) for each in self.failures],
            "waiting": [asdict(each) for each in self.waiting],
            "usage": self.usage.to_json(),
        }

    @classmethod
    def from_json(cls, data: Json) -> "Outcome":
        typed = {
            "failures": tuple(Failure(**each) for each in data["failures"]),
            "waiting": tuple(Request(**each) for each in data["waiting"]),
            "usage": Usage(**data["usage"]),
        }
        return cls(**data | typed)
