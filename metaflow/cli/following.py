"""Sees one run through in a terminal: its progress, its questions, signals, and how it ended."""

import os
import shlex
from collections.abc import Awaitable, Callable
from typing import Any

import metaflow
from metaflow import events
from metaflow.api.tuning import tune_process
from metaflow.cli import endings, options, scores
from metaflow.cli.progress import Progress
from metaflow.cli.prompts import Prompts
from metaflow.cli.signals import Interrupted, until_signal
from metaflow.cli.terminal import put, put_json, say
from metaflow.cli.trace import Trace
from metaflow.errors import UsageError
from metaflow.outcome import Outcome, Request

_PLACES = ("store", "config", "env_file")


class Follower:
    def __init__(self, given: dict[str, Any]) -> None:
        tune_process()
        self._json, self._events, trace = (bool(given.pop(name, None)) for name in ("as_json", "events", "trace"))
        self.for_machines = self._json or self._events
        self._prompts = Prompts.open(stdin_taken=any("=@-" in each for each in given.get("inputs", ())))
        self._options = options.for_library(given)
        self._progress = Progress()
        self._trace = Trace(self._progress.write) if trace else None
        self._finished: Outcome | None = None
        self._exit: int | None = None

    def follow(self, call: Callable[..., Awaitable[Outcome]], *arguments: Any) -> Outcome:
        """Once a run exists, whatever ends it gives an Outcome."""
        stream = "all" if self._events else "solo" if self._progress.live else "none"
        audience = {"approve": self._ask if self._prompts else None, "stream": stream, "trace": bool(self._trace)}
        try:
            return until_signal(call(*arguments, on_event=self._hear, **audience, **self._options))
        except (Interrupted, UsageError) as error:
            if self._finished is None:
                raise
            self._exit = error.exit_code if isinstance(error, Interrupted) else 2
            return self._finished
        finally:
            self._progress.pause()

    def history(self) -> "metaflow.History":
        return metaflow.History(**{name: self._options.get(name) for name in _PLACES})

    def report(self, outcome: Outcome) -> int:
        """Print the result and the ending. Gives the exit code."""
        destination = self._destination(outcome)
        if not self._prompts and outcome.waiting:
            from metaflow.cli.screens import show_request

            for request in outcome.waiting[: endings.MOST_LISTED]:
                show_request(request)
        store = self._options.get("store")
        flags = f" --store {shlex.quote(store)}" if store and "@" not in store else ""
        with self.history() as history:
            scored = history.eval(outcome.run) if history.is_eval(outcome.run) else None
        if scored and self._json:
            put_json(scored | outcome.to_json(), indent=None if self._events else 2)
        elif scored:
            if not self._events and (text := scores.describe(scored, flags)):
                put(text)
        elif self._json:
            put_json(outcome.to_json(), indent=None if self._events else 2)
        elif self._options.get("detach"):
            put(outcome.run)
        elif outcome.result is not None and not self._events and not destination:
            from metaflow.data import render

            put(render(outcome.result))
        if destination and outcome.status != "failed":
            say(f"Wrote {destination}.")
        say(endings.describe(outcome, self._progress.elapsed, flags))
        return self._exit or endings.EXITS[outcome.status]

    def _destination(self, outcome: Outcome) -> str | None:
        if outcome.result is None or self._options.get("detach"):
            return None
        with self.history() as history:
            return " and ".join(map(os.path.relpath, history.destinations(outcome.run))) or None

    def _hear(self, event: events.Event) -> None:
        if self._events:
            put_json(event.to_json(), indent=None)
        if self._trace:
            self._trace.hear(event)
        self._progress.hear(event)
        if isinstance(event, events.Finish):
            self._finished = event.outcome

    async def _ask(self, request: Request) -> "metaflow.Decision | None":
        with self._progress.held():
            return await self._prompts.ask(request) if self._prompts else None
