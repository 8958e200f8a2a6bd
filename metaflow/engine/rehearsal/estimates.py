"""Calls, tokens and cost, from the passes. Where the inputs were sampled, more passes find how the counts grow."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from metaflow.engine.rehearsal.cues import Cues
from metaflow.engine.rehearsal.flow import called
from metaflow.engine.rehearsal.report import Estimate, Share
from metaflow.engine.rehearsal.sampling import Path, Sampler
from metaflow.engine.rehearsal.scaling import Driver, Scale, drivers_of
from metaflow.engine.rehearsal.stage import Stage
from metaflow.engine.rehearsal.take import Take, Theatre, perform
from metaflow.engine.rehearsal.trace import Spending, Trace, calls_in

SAMPLE = 13
_PROBES = (47, 131)
_AFFORDABLE = 1500
"""Requests in a pass that is only there to count."""
_REGROUPING = frozenset(("set", "filter", "groupby", "fromkeys", "setdefault", "defaultdict", "chunks", "Counter"))


@dataclass
class Whole:
    """The busiest pass, as it would be with all of the inputs."""

    trace: Trace
    exact: bool


async def scaled(theatre: Theatre, sampler: Sampler, take: Take) -> Whole | Take:
    """Gives the pass that failed, if one does."""
    if not sampler.lengths:
        return Whole(take.trace, exact=True)
    style, full = take.cast.style, sampler.lengths
    sizes = {size for cues in theatre.cues.values() for size in cues.sizes} | {*sampler.whole_numbers()}
    sizes = {size for size in sizes if 1 < size < max(full.values())}
    probes: list[tuple[dict[Path, int], Take]] = [(sampler.sizes(SAMPLE), take)]

    async def probe(cut: dict[Path, int], most: int) -> Take:
        return await perform(theatre, style, sampler.sample(cut), sampler.short_rows + sum(cut.values()), most)

    for size in (*_PROBES, *(size + 7 for size in _thresholds(sizes))):
        (cut, last), before = probes[-1], probes[-2:][0]
        if len(probes) > 1:
            slope = (last.effects - before[1].effects) / max(max(cut.values()) - max(before[0].values()), 1)
            if cut != full and last.effects + slope * (max(full.values()) - max(cut.values())) < _AFFORDABLE / 3:
                size = max(full.values()) if max(full.values()) < 20 * _AFFORDABLE else size
            if size <= max(cut.values()) or last.effects + slope * (size - max(cut.values())) > 2 * _AFFORDABLE:
                continue
        probes.append((cut := sampler.sizes(size), last := await probe(cut, 20 * _AFFORDABLE)))
        if last.fault:
            return last
        if cut == full:
            return Whole(last.trace, exact=True)
    traces = [each.trace for _, each in probes]
    lengths = [Driver([cut[path] for cut, _ in probes], full[path]) for path in sorted(full, key=lambda p: -full[p])]
    scale = Scale(drivers_of(lengths), sizes)
    whole = Whole(scale.trace(traces), scale.exact and max(sizes, default=0) < max(probes[-1][0].values()))
    if whole.exact and not _sifts(theatre.cues[None]):
        return whole
    return _recount(await probe(full, _AFFORDABLE // 3), traces, lengths, sizes) or Whole(whole.trace, exact=False)


def _thresholds(sizes: set[int]) -> list[int]:
    """Sizes beyond which a batch, or a batch of batches, has a second one."""
    return [size for size in sorted(sizes) if size + 7 > _PROBES[-1]][-2:]


def _recount(census: Take, traces: Sequence[Trace], lengths: list[Driver], sizes: set[int]) -> Whole | None:
    """`census` ran on all of the inputs until it had asked too much, which shows how wide its fan-outs really are."""
    if census.fault is None:
        return Whole(census.trace, exact=True)
    widths = [
        Driver([trace[site].width if site in trace else 0 for trace in traces], tally.width)
        for site, tally in census.trace.items()
        if tally.width and all(trace[site].runs == 1 for trace in traces if site in trace)
    ]
    widths = [each for each in widths if each.real != each.seen[-1]]
    if not widths:
        return None
    scale = Scale([*reversed(widths), *drivers_of(lengths)], sizes)
    whole = Whole(scale.trace(traces), scale.exact and all(len(set(each.seen)) > 1 for each in widths))
    whole.trace |= {site: tally for site, tally in census.trace.items() if site not in whole.trace}
    return whole


def _sifts(cues: Cues) -> bool:
    """Whether what the rows hold may decide which of them get a call. A sample can miss the rare ones."""
    flow = cues.flow
    for call in filter(cues.script.needs_await, cues.script.all(ast.Call)):
        deciders = [*flow.guards(call), *(call.args[:1] if called(call) in ("parallel", "pipeline") else ())]
        sources = flow.sources(*deciders, control=True)
        tests = [each for each in sources if isinstance(cues.script.parents.get(each), ast.If)]
        tests += [test for each in sources if isinstance(each, ast.comprehension) for test in each.ifs]
        tests += [each for each in sources if called(each) in _REGROUPING or isinstance(each, ast.SetComp)]
        if any(flow.from_inputs(each) and not flow.from_replies(each, control=False) for each in tests):
            return True
    return False


def estimate_of(takes: Sequence[Take], whole: Whole, cues: Cues, stage: Stage, *, sampled: bool) -> Estimate:
    totals: dict[str, Spending] = defaultdict(Spending)
    for tally in whole.trace.values():
        for model, spent in tally.spent.items():
            totals[model].calls += spent.calls
            totals[model].input_tokens += spent.input_tokens
            totals[model].output_tokens += spent.output_tokens
    by_model = {name: _share(totals[name], name, stage) for name in stage.models if totals[name].calls}
    calls, counts = calls_in(whole.trace), {calls_in(each.trace) for each in takes}
    steady = len(counts) == 1 and not _has_untaken_branch(takes, cues)
    least = min(counts)
    if sampled and whole.exact:
        same = [s for s in whole.trace if len({each.trace[s].calls if s in each.trace else 0 for each in takes}) == 1]
        least = calls if steady else max(least, sum(whole.trace[site].calls for site in same))
    return Estimate(calls, least, steady and whole.exact, by_model)


def _has_untaken_branch(takes: Sequence[Take], cues: Cues) -> bool:
    """A call that no pass reached, although some reply might."""
    reached = {place.line for take in takes for site in take.trace for place in site}
    calls = [each for each in cues.script.all(ast.Call) if cues.script.needs_await(each) and each.lineno not in reached]
    calls = [each for each in calls if not isinstance(cues.script.definition(each.func), ast.AsyncFunctionDef)]
    tests = [test for call in calls for test in cues.flow.guards(call) if called(test) != "isinstance"]
    return cues.flow.from_replies(*tests, control=False)


def _share(spent: Spending, name: str, stage: Stage) -> Share:
    # Priced by the average call, since some prices go up with the length of one request.
    model = stage.models[name]
    each = model and model.cost(round(spent.input_tokens / spent.calls), round(spent.output_tokens / spent.calls))
    return Share(spent.calls, spent.input_tokens, spent.output_tokens, None if each is None else each * spent.calls)
