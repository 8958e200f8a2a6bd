"""A whole rehearsal: the static checks, then passes until the branches or the budget run out."""

import ast
import time
from contextlib import AsyncExitStack
from dataclasses import replace

from metaflow.engine.rehearsal.casting import Style
from metaflow.engine.rehearsal.cues import Cues
from metaflow.engine.rehearsal.estimates import SAMPLE, Whole, estimate_of, scaled
from metaflow.engine.rehearsal.graph import graph_of
from metaflow.engine.rehearsal.inspection import in_order, inspect, merged
from metaflow.engine.rehearsal.report import Estimate, Report
from metaflow.engine.rehearsal.sampling import Sampler
from metaflow.engine.rehearsal.slips import endless_loops
from metaflow.engine.rehearsal.stage import Stage
from metaflow.engine.rehearsal.take import TOO_LONG, Take, Theatre, perform
from metaflow.engine.rehearsal.trace import calls_in
from metaflow.engine.rehearsal.verdicts import verdict
from metaflow.engine.sandbox import Sandbox
from metaflow.engine.shapes import script_schema
from metaflow.errors import Finding
from metaflow.models.invent import Choices, invent

_BUDGET = 900
"""Requests in all, after which no further pass starts. Counted and not timed, so that a check is repeatable."""
_TOKENS_A_REQUEST = 5000
_SECONDS = 10
"""For a script that computes a lot between its requests."""
_LEAST_PASSES = 2
_SMALL_TABLE = 2000


async def direct(source: str, stage: Stage, box: Sandbox) -> Report:
    found = await inspect(source, stage, box, lenient=False)
    if None in found.scripts:
        endless = list(endless_loops(found.scripts[None]))
        found.findings += endless
        found.refused |= bool(endless)
    report = found.report()
    if found.refused or not box.alive or found.scripts.keys() != {None, *found.workflows}:
        return replace(report, estimate=Estimate(None))
    async with AsyncExitStack() as stack:
        cues = {name: Cues(script) for name, script in found.scripts.items()}
        return await _Director(Theatre(stage, cues, box, stack)).report(report)


class _Sparing(Choices):
    def omit(self, path: str) -> bool:
        return True


class _Director:
    def __init__(self, theatre: Theatre) -> None:
        self._theatre, self._stage = theatre, theatre.stage
        self._sampler = Sampler(self._stage.inputs)
        self._takes: list[Take] = []
        self._findings: dict[int | None, Finding] = {}
        self._guessed = False
        """The inputs are invented too."""

    async def report(self, static: Report) -> Report:
        await self._play()
        takes, whole = self._takes, None
        if not self._findings and not self._guessed and static.ok:
            outcome = await scaled(self._theatre, self._sampler, max(takes, key=_weight))
            if isinstance(outcome, Whole):
                whole = outcome
            elif outcome.fault and outcome.fault.kind != TOO_LONG:
                self._judge(outcome)
        cues = self._theatre.cues
        if whole:
            estimate = estimate_of(takes, whole, cues[None], self._stage, sampled=bool(self._sampler.lengths))
        else:
            estimate = Estimate(None, 0 if self._guessed else min(calls_in(each.trace) for each in takes))
        runs = {site: tally.runs for site, tally in whole.trace.items()} if whole and self._sampler.lengths else {}
        traces = [each.trace for each in takes]
        graph = graph_of(traces, runs, {text for each in cues.values() for text in each.literals})
        findings = in_order(merged(static.findings, self._findings.values()))
        return replace(static, findings=findings, estimate=estimate, graph=graph)

    async def _play(self) -> None:
        work, deadline = 0, time.monotonic() + _SECONDS
        for style in self._theatre.points.styles():
            take = await self._perform(style) if self._takes else await self._open(style)
            self._takes.append(take)
            self._judge(take)
            work += take.effects + take.tokens // _TOKENS_A_REQUEST
            spent = len(self._takes) >= _LEAST_PASSES and (work > _BUDGET or time.monotonic() > deadline)
            if spent or not take.replies or not self._theatre.standing or (take.fault and take.fault.kind == TOO_LONG):
                return

    async def _open(self, style: Style) -> Take:
        """The first pass also settles which inputs the others get."""
        take, sampler = await self._perform(style), self._sampler
        if take.fault is None or not self._theatre.standing:
            return take
        if take.fault.kind == "InputError" and not (self._stage.inputs_known or take.inside) and take.input_schema:
            inputs = invent(script_schema(take.input_schema), choices=_Sparing(0))
            self._sampler, self._guessed = Sampler(inputs if isinstance(inputs, dict) else {}), True
            return await self._perform(style)
        # A sample breaks a lookup from one table in another, so all but the longest are tried whole.
        longest = max(sampler.lengths, key=lambda path: sampler.lengths[path], default=None)
        whole = [path for path, n in sampler.lengths.items() if path != longest or n <= _SMALL_TABLE]
        if not whole or (finding := self._verdict(take)) is None or finding.severity == "error":
            return take
        for path in whole:
            sampler.keep_whole(path)
        return await self._perform(style)

    async def _perform(self, style: Style) -> Take:
        sizes = self._sampler.sizes(SAMPLE)
        rows = self._sampler.short_rows + sum(sizes.values())
        return await perform(self._theatre, style, self._sampler.sample(sizes), rows)

    def _verdict(self, take: Take) -> Finding | None:
        if (name := self._missing_input(take)) is not None:
            message = f"the rehearsal stopped here, as it has no input {name!r}: give it with -i {name}=VALUE"
            return Finding(take.fault and take.fault.line, "warning", message)
        finding = verdict(take, self._theatre.cues, self._stage, sampled=bool(self._sampler.lengths))
        if finding and take.fault and not self._stage.inputs_known:
            cues = self._theatre.cues[None]
            node = cues.script.at(take.fault.details.get("span"), finding.line)
            certain = take.fault.kind in ("NameError", "NotAwaited", "Refused", "AttributeError")
            if cues.flow.from_inputs(node) and not (certain and "NoneType" not in finding.message):
                problem = take.fault.message.rstrip(". ")
                return Finding(
                    finding.line, "warning", f"{problem}. No inputs were given: give them with -i NAME=VALUE"
                )
        return finding

    def _missing_input(self, take: Take) -> str | None:
        if self._stage.inputs_known or take.fault is None or take.fault.kind != "KeyError" or take.inside:
            return None
        script = self._theatre.cues[None].script
        node = script.at(take.fault.details.get("span"), take.fault.line)
        read = isinstance(node, ast.Subscript) and script.given(node.value) == "inputs"
        return str(take.fault.details.get("key")) if read else None

    def _judge(self, take: Take) -> None:
        """One finding for a line: the first, unless a later one is an error."""
        if finding := self._verdict(take):
            earlier = self._findings.setdefault(finding.line, finding)
            if earlier.severity == "warning" and finding.severity == "error":
                self._findings[finding.line] = finding


def _weight(take: Take) -> tuple[int, int]:
    return calls_in(take.trace), take.tokens
