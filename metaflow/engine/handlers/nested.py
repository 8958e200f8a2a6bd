"""`workflow()`: another script in a sandbox of its own, under the same journal, grants and limits."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from metaflow.engine.context import Run
from metaflow.engine.drivers import Sandboxed
from metaflow.engine.scope import Handler, Job
from metaflow.engine.workflows import default_goal
from metaflow.errors import ScriptError
from metaflow.outcome import Failure, Json
from metaflow.usage import Usage

MAX_DEPTH = 8
_MOST_PROCESSES = 16


class Workflows(Handler):
    def __init__(self, run: Run, sources: Mapping[str, str]) -> None:
        self._run, self._sources = run, sources
        # One allowance for each depth, so that callers cannot use up what their callees need.
        self._processes: defaultdict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(min(run.settings.concurrency, _MOST_PROCESSES))
        )

    def identify(self, effect: Json) -> Any:
        return {name: effect[name] for name in ("name", "inputs", "goal")}

    async def answer(self, job: Job) -> None:
        name = job.effect["name"]
        try:
            source = self._sources[name]
        except KeyError:
            raise ScriptError(f"workflow {name!r} was not approved with this script: name it by a literal") from None
        if job.scope.depth >= MAX_DEPTH:
            raise ScriptError(f"workflows are nested more than {MAX_DEPTH} deep", kind="RecursionError")
        goal = default_goal(source) if job.effect["goal"] is None else job.effect["goal"]
        scope = f"{job.scope.name}/{job.slot[0][:12]}-{job.slot[1]}"
        seed = self._run.spec.seed + int(job.slot[0][:8], 16) + job.slot[1]
        async with self._processes[job.scope.depth], self._run.boxes.take() as box:
            inner = Sandboxed(job.scope.attempt, scope, box, job)
            try:
                answer = {"result": await inner.run(source, goal, job.effect["inputs"], seed)}
                answer["failures"] = [asdict(each) for each in inner.steps.failures.values()]
                answer["remembered"] = inner.steps.remembered
            except ScriptError as error:
                if error.kind == "InputError":  # the caller's slip, which a repair can mend
                    raise ScriptError(f"workflow {name!r}: {error.message}", kind="TypeError") from None
                answer = {"error": f"the workflow failed: {error}"}
        await job.finish(answer | {"calls": inner.steps.calls})

    def delivered(self, job: Job, answer: Json, *, fresh: bool) -> None:
        steps = job.scope.steps
        steps.calls += answer["calls"]
        steps.remembered += answer.get("remembered", ())
        if not fresh:
            self._run.recorder.usage += Usage(reused=answer["calls"])
        for at, each in enumerate(answer.get("failures", ())):
            failure = Failure(**each)
            steps.failures[job, at] = replace(failure, step=f"{job.effect['name']} > {failure.step}", line=None)
