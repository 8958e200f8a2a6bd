"""Compares a script's estimate with --max-calls and --timeout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from metaflow.display import flag_of
from metaflow.items.packs import Packer
from metaflow.models.types import Model, RetryingModel
from metaflow.rehearsal.graph_node import Node
from metaflow.rehearsal.report import Estimate, ModelEstimate, Report
from metaflow.settings import Settings
from metaflow_sandbox.types import Json

_SECONDS_A_REQUEST, _TOKENS_A_SECOND = 1.0, 200
"""The pace of a fast model. Nothing has been measured before a run, so every message names it."""
_LEAST_SECONDS, _CLEAR_SECONDS = 10, 60
"""A time that comes from the assumed pace counts from the first if it is twice the limit, and else from the second."""
_SLOWER = 4
"""An offer of time is enough for a model that is this many times slower."""


@dataclass(frozen=True)
class Shortfall:
    """A limit that is too low for a script."""

    limit: Literal["max_calls", "timeout"]
    problem: str
    offer: int
    """A value that should be enough."""
    certain: bool = False
    """The script cannot finish, whatever the replies are."""

    @property
    def flag(self) -> str:
        return flag_of(self.limit)

    def __str__(self) -> str:
        return f"{self.problem} {self.flag} {self.offer} should do."

    def to_json(self) -> Json:
        return {"limit": self.limit, "offer": self.offer, "certain": self.certain, "message": str(self)}


def shortfalls(
    report: Report, settings: Settings, models: Mapping[str, Model | None], *, spent: int = 0, saved: int = 0
) -> list[Shortfall]:
    """`spent` calls are gone, and the journal may have the answers to `saved` of the script's."""
    estimate = report.estimate
    if estimate is None or any(
        size != pack_size(models.get(name), settings.pack) for name, size in estimate.pack_sizes.items()
    ):
        return []
    found = _of_calls(estimate, settings.max_calls, spent, saved), _of_time(estimate, settings, models, saved)
    return [each for each in found if each]


def pack_size(model: Model | None, chosen: int | None) -> int:
    return Packer({"items": []}, model, chosen).size


def operator_requests(node: Node | None) -> int:
    return (node.requests or 0) + sum(map(operator_requests, node.children)) if node else 0


def _of_calls(estimate: Estimate, allowed: int, spent: int, saved: int) -> Shortfall | None:
    calls, left = estimate.calls or estimate.least_calls, max(allowed - spent, 0)
    if calls - saved <= left:
        return None
    certain = estimate.least_calls - saved > left
    needs = f"needs at least {estimate.least_calls:,}" if certain else f"may need about {calls:,}"
    problem = f"The script {needs} calls, and --max-calls is {allowed}" + (f", with {spent} spent." if spent else ".")
    needed = spent + calls
    return Shortfall("max_calls", problem, needed + needed // 10 + 1, certain)  # some replies are asked for again


def _of_time(
    estimate: Estimate, settings: Settings, models: Mapping[str, Model | None], saved: int
) -> Shortfall | None:
    """A mock, or a program's own Model object, may take no time at all."""
    calls = estimate.calls or estimate.least_calls
    if calls <= saved:
        return None
    share = 1 - saved / calls
    is_remote = {
        name: model is None or (isinstance(model, RetryingModel) and not model.embedded)
        for name, model in models.items()
    }
    remote = [each for name, each in estimate.by_model.items() if is_remote.get(name, True)]
    if estimate.calls is None and all(is_remote.values()):  # only the certain calls are known, and not their tokens
        remote = [ModelEstimate(calls, 0, 0, None)]
    local = [each for name, each in estimate.by_model.items() if (model := models.get(name)) and model.embedded]
    work = sum(each.calls * _SECONDS_A_REQUEST + each.output_tokens / _TOKENS_A_SECOND for each in [*remote, *local])
    by_pace = share * work / settings.concurrency
    by_rate = (share * sum(each.calls for each in remote) - 1) * 60 / settings.rpm if settings.rpm else 0
    is_clear = by_pace >= min(_CLEAR_SECONDS, max(_LEAST_SECONDS, 2 * settings.timeout))
    seconds = max(by_rate, by_pace if is_clear else 0)
    if seconds <= settings.timeout:
        return None
    pace = f"even at {_SECONDS_A_REQUEST:g} s a request and {_TOKENS_A_SECOND} tokens a second"
    why = f"at --rpm {settings.rpm}" if seconds == by_rate else f"{pace}, {settings.concurrency} at a time"
    needs = "needs" if estimate.least_calls >= calls else "may need"
    problem = f"The script {needs} {_duration(seconds)} {why}, and --timeout is {settings.timeout:g} seconds."
    unit = 3600 if seconds >= 900 else 60
    return Shortfall("timeout", problem, math.ceil(max(by_rate * 1.25, by_pace * _SLOWER) / unit) * unit)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{math.ceil(seconds)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
