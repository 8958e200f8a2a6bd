"""All that the parts of a running run share."""

from dataclasses import dataclass
from typing import Any, Literal

from metaflow import data
from metaflow.engine.boxes import Boxes
from metaflow.engine.budget import Budget
from metaflow.engine.clock import Clock
from metaflow.engine.people import People
from metaflow.engine.post import Post
from metaflow.engine.recorder import Recorder
from metaflow.engine.roster import Roster
from metaflow.engine.spec import Audience, Spec
from metaflow.outcome import Json
from metaflow.settings import Settings
from metaflow.store import Store
from metaflow.tools import Toolbox


@dataclass
class Run:
    id: str
    spec: Spec
    settings: Settings
    all_inputs: Json
    width: int
    """How many tasks `parallel` keeps going. It never shrinks, or a replay would wait for effects not yet asked."""
    store: Store
    recorder: Recorder
    audience: Audience
    models: Roster
    toolbox: Toolbox
    budget: Budget
    people: People
    clock: Clock
    boxes: Boxes
    resumed: bool
    post: Post | None
    lenders: list[str]
    """The runs whose answers --reuse may take, the nearest first."""

    @property
    def inputs(self) -> dict[str, Any]:
        return self.all_inputs if self.spec.first is None else data.first(self.all_inputs, self.spec.first)

    @property
    def fallback(self) -> Json | None:
        """The one that the run began with, unless a later command has said --no-fallback."""
        return None if self.settings.fallback is False else self.spec.fallback

    @property
    def wants(self) -> Literal["table", "text", "files"] | None:
        return data.wanted(self.spec.output, self.spec.out_dir)
