"""What a supervisor has handed out and got back, and when handing a task out again is going in circles."""

from collections.abc import Mapping
from typing import Any

from metaflow_sandbox.language.decisions import plain
from metaflow_sandbox.language.errors import StepError


class Ledger:
    """A task is a repeat if the same delegate has had it and nothing new has been learnt since.

    So a writer may get the same words again after a review, but not after the same review.
    """

    def __init__(self) -> None:
        self._learnt: set[str] = set()
        self._done_at: dict[tuple[str, str], int] = {}
        self._failures: dict[str, list[StepError]] = {}
        self.results: list[tuple[str, Any]] = []

    def is_repeat(self, name: str, task: str) -> bool:
        return self._done_at.get((name, plain(task))) == len(self._learnt)

    def learn(self, text: str) -> None:
        self._learnt.add(text)

    def mark_done(self, name: str, task: str) -> None:
        self._done_at[name, plain(task)] = len(self._learnt)

    def failed(self, name: str, error: StepError) -> None:
        self._failures.setdefault(name, []).append(error)

    def made_up(self, name: str) -> None:
        """A later success of a delegate makes up for one failure of its own. Others leave the run partial."""
        if failures := self._failures.get(name):
            failures.pop().dismiss()

    def labelled(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Every result: the latest of each label under that label, and those before it numbered."""
        by_label: dict[str, list[Any]] = {}
        for label, result in [*earlier.items(), *self.results]:
            by_label.setdefault(label, []).append(result)
        return {
            label if number == len(results) else f"{label} ({number} of {len(results)})": result
            for label, results in by_label.items()
            for number, result in enumerate(results, 1)
        }
