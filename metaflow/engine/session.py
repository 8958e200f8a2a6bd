"""Takes a stored run as far as it can go in this process, and records how that ended, whatever ends it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import anyio

from metaflow import data, events
from metaflow.engine import endings
from metaflow.engine.boxes import Boxes
from metaflow.engine.budget import Budget
from metaflow.engine.clock import Clock
from metaflow.engine.context import Run
from metaflow.engine.creation import check_prices
from metaflow.engine.drafts import Draft
from metaflow.engine.lifecycle import Lifecycle
from metaflow.engine.people import People
from metaflow.engine.programs import run_program
from metaflow.engine.recorder import Recorder
from metaflow.engine.roster import Roster
from metaflow.engine.spec import Audience, Spec
from metaflow.errors import StoreError, UsageError
from metaflow.outcome import FINAL, Decision, Outcome, Request
from metaflow.settings import Settings
from metaflow.settings.stored import to_stored
from metaflow.store import Lease, Store
from metaflow.tools import open_toolbox


@dataclass
class Session:
    store: Store
    run: str
    settings: Settings
    audience: Audience
    boxes: Boxes
    decision: tuple[str | None, Decision] | None = None
    """A request's id, or None for the only one, and what the person decided."""
    program: Callable[[], Awaitable[Any]] | None = None

    async def drive(self) -> Outcome:
        """Raises UsageError, and whatever a trusted program raised. Any other end is an Outcome."""
        lease = Lease(self.store.database, self.run)
        try:
            before = self.store.outcome(self.run)
            decided = self._decided(before)
            if before.status in FINAL:
                if self.audience.on_event:
                    self.audience.on_event(events.Finish(before, time.time()))
                return before
            return await self._drive(lease, decided, resumed=before.status != "queued")
        finally:
            lease.release()

    def _decided(self, before: Outcome) -> tuple[Request, Decision] | None:
        if self.decision is None:
            return None
        request = before.request(self.decision[0])
        return request, request.accept(self.decision[1])

    async def _drive(self, lease: Lease, decided: tuple[Request, Decision] | None, *, resumed: bool) -> Outcome:
        spec = Spec(**self.store.document(self.run, "spec"))
        if resumed and spec.mode == "program":
            raise UsageError(f"Run {self.run} was a Python program, and only scripts can be resumed. Run it again.")
        drafts = [Draft(**each) for _, each in sorted(self.store.documents(self.run, "script").items())]
        stop, loop = anyio.CancelScope(), asyncio.get_running_loop()
        recorder = Recorder(lease, self._listeners(), stop.cancel)
        lease.on_stop = lambda: loop.call_soon_threadsafe(stop.cancel)
        outcome, error = None, None
        try:
            with stop:
                recorder.emit(events.RunStart(self.run, spec.goal, resumed, time.time()))
                async with self._opened(spec, recorder, resumed) as run:
                    if decided:
                        run.people.record(*decided)
                    recorder.flush()
                    outcome = await self._conduct(run, drafts)
        except BaseException as caught:
            error = caught
        if outcome is None:
            outcome = endings.stopped(self.run, drafts, recorder.failure or error)
        outcome = self._finish(recorder, replace(outcome, resumable=outcome.resumable and spec.mode != "program"))
        if error is not None and (spec.mode == "program" or not isinstance(error, endings.EXPECTED)):
            raise endings.for_caller(error)
        return outcome

    async def _conduct(self, run: Run, drafts: list[Draft]) -> Outcome:
        with run.clock.running():
            if self.program is not None:
                return await run_program(run, self.program)
            await Lifecycle(run, drafts).conduct()
        run.recorder.flush()
        outcome = endings.concluded(self.run, drafts, self.store.document(self.run, "result"))
        return outcome if outcome.result is None else _delivered(outcome, run)

    @asynccontextmanager
    async def _opened(self, spec: Spec, recorder: Recorder, resumed: bool) -> AsyncIterator[Run]:
        settings, store = self.settings, self.store
        for notice in settings.notices:
            recorder.notify(notice)
        models, clock = Roster(settings, recorder.notify), Clock(settings.timeout)
        check_prices(spec, settings, models)
        width = max(store.document(self.run, "width") or 0, settings.concurrency)
        recorder.put("width", "", width)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(_shielded, models.aclose)
            toolbox = await stack.enter_async_context(open_toolbox(settings, complete=spec.mode != "program"))
            recorder.put("settings", "", to_stored(settings, models.resolved()))
            people = People(self.audience, store.documents(self.run, "decision"), recorder, clock)
            inputs, budget = store.document(self.run, "inputs"), Budget(settings, recorder)
            parts = (store, recorder, self.audience, models, toolbox, budget, people, clock, self.boxes)
            yield Run(self.run, spec, settings, inputs, width, *parts, resumed)

    def _listeners(self) -> Sequence[Callable[[events.Event], object]]:
        return [self.audience.on_event] if self.audience.on_event else []

    def _finish(self, recorder: Recorder, outcome: Outcome) -> Outcome:
        outcome = replace(outcome, usage=recorder.usage)
        finish = events.Finish(replace(outcome, result=None), time.time())  # the result is stored once, by itself
        recorder.status = outcome.status
        recorder.put("outcome", "", finish.outcome.to_json())
        recorder.keep(finish)
        try:
            recorder.flush()
        except StoreError as error:
            outcome = replace(outcome, status="failed", error=str(error), waiting=(), resumable=True)
        recorder.emit(replace(finish, outcome=outcome), keep=False)
        return outcome


def _delivered(outcome: Outcome, run: Run) -> Outcome:
    spec = run.spec
    try:
        if spec.output:
            data.write_output(outcome.result, spec.output)
        if spec.out_dir:
            data.write_files(outcome.result, spec.out_dir, spec.overwrite)
    except UsageError as error:
        advice = f"The result is in the store: `metaflow show {run.id}` with -o or --out-dir writes it."
        return replace(outcome, status="failed", error=f"{error} {advice}", resumable=True)
    return outcome


async def _shielded(work: Callable[[], Awaitable[None]]) -> None:
    with anyio.move_on_after(2, shield=True):
        await work()
