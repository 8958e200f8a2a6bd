"""Builds a stored run's parts in this process, and lets go of them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio

from metaflow import tracing
from metaflow.engine.boxes import Boxes
from metaflow.engine.budget import Budget
from metaflow.engine.clock import Clock
from metaflow.engine.context import Run
from metaflow.engine.creation import check_prices
from metaflow.engine.journal import lenders
from metaflow.engine.people import People
from metaflow.engine.post import Post
from metaflow.engine.recorder import Recorder
from metaflow.engine.roster import Roster
from metaflow.engine.spec import Audience, Spec
from metaflow.outcome import Json
from metaflow.settings import Settings
from metaflow.store import Store
from metaflow.tools import open_toolbox
from metaflow.tools.keys import Keys


@dataclass
class Seat:
    """A run, and what this process brings to it."""

    store: Store
    run: str
    settings: Settings
    audience: Audience
    boxes: Boxes
    post: Post | None = None

    def tracers(self, name: str, others: Sequence[tracing.Listener] = ()) -> list[tracing.Listener]:
        env = self.settings.env
        return [tracing.listener(env, name, Keys(self.settings).hide, others)] if tracing.wanted(env) else []

    @asynccontextmanager
    async def opened(self, spec: Spec, inputs: Json, recorder: Recorder, *, resumed: bool) -> AsyncIterator[Run]:
        settings, store, post = self.settings, self.store, self.post
        models, clock = Roster(settings, recorder.notify, post.rate if post else None), Clock(settings.timeout)
        check_prices(spec, settings, models)
        width = max(store.document(self.run, "width") or 0, settings.concurrency)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(_shielded, models.aclose)
            toolbox = await stack.enter_async_context(open_toolbox(settings, complete=spec.mode != "program"))
            people = People(self.audience, store.documents(self.run, "decision"), recorder, clock)
            budget = Budget(settings, recorder, shared=post is not None)
            parts = (store, recorder, self.audience, models, toolbox, budget, people, clock, self.boxes)
            yield Run(self.run, spec, settings, inputs, width, *parts, resumed, post, lenders(store, spec.reuse))


async def _shielded(work: Callable[[], Awaitable[None]]) -> None:
    with anyio.move_on_after(2, shield=True):
        await work()
