"""One call of a named agent, supervisor or not: brief it, iterate until it is done, and release the result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from metaflow_sandbox.language import wording
from metaflow_sandbox.language.briefing import Assignment, Brief
from metaflow_sandbox.language.errors import Blocked, SchemaError, StepError
from metaflow_sandbox.language.hooks import IterationEvent, consult
from metaflow_sandbox.language.processors import processed
from metaflow_sandbox.language.results import Delegation, Generation, Tokens
from metaflow_sandbox.language.runtime import Step
from metaflow_sandbox.language.schemas import Shape, shape_of
from metaflow_sandbox.language.scorers import Scorers, Scoring
from metaflow_sandbox.language.supervisor import Supervisor
from metaflow_sandbox.language.threads import remember
from metaflow_sandbox.language.turns import HUSHED, TALLIES
from metaflow_sandbox.language.values import to_text
from metaflow_sandbox.language.workers import Progress, Worker, WorkflowWorker

if TYPE_CHECKING:
    from metaflow_sandbox.language.named import Agent


async def invoke(agent: "Agent", job: Assignment, line: int | None) -> Generation:
    usage = Tokens()
    with Step("supervisor" if agent.agents else "agent", agent.name, line) as step:
        # Whatever runs beneath output processors is held back too, since a delegate's text may become the answer.
        with _scope(usage, hushed=bool(agent.output_processors)):
            brief = await Brief.prepare(agent, job, step)
            worker = (
                Supervisor(brief, invoke) if agent.agents else (WorkflowWorker if agent.workflow else Worker)(brief)
            )
            result, reason = await _Iterations(worker).run()
            outputs, steps = await _released_parts(agent, worker)
            result = await _released(brief, result)
        text = to_text(result)
        if (agent.output_processors or not brief.streamed) and brief.shape is None and not HUSHED.get():
            step.note("text", text=text)
        if job.thread is not None:
            remember(step, job.thread, brief.request, text)
        outputs |= {agent.output_key: result} if agent.output_key else {}
        generation = Generation(result, text, outputs, steps, worker.talk.tool_results, usage, reason is None, reason)
        step.shortfall = generation._shortfall
        return generation


@contextmanager
def _scope(usage: Tokens, *, hushed: bool) -> Iterator[None]:
    tallies, was_hushed = TALLIES.get(), HUSHED.get()
    TALLIES.set((*tallies, usage))
    HUSHED.set(was_hushed or hushed)
    collected = False
    try:
        yield
    except GeneratorExit:  # collected after its script ended, in some other context
        collected = True
        raise
    finally:
        if not collected:
            TALLIES.set(tallies)
            HUSHED.set(was_hushed)


async def _released(brief: Brief, result: Any) -> Any:
    changed = await processed(result, brief.agent.output_processors, "output")
    if changed is result or brief.shape is None:
        return changed
    try:
        return brief.shape.typed(Shape(brief.shape.text).check(changed))
    except SchemaError as error:
        raise SchemaError(f"after the output processors the answer no longer fits its schema: {error}") from None


async def _released_parts(agent: "Agent", worker: Worker) -> tuple[dict[str, Any], list[Delegation]]:
    """Delegates' results leave too, in `outputs` and `steps`, so they pass the processors like the answer."""
    released = {}
    for key, value in {id(v): v for v in (*worker.outputs.values(), *(s.result for s in worker.steps))}.items():
        with suppress(Blocked, SchemaError):  # a draft that may not leave does not sink an answer that may
            changed = value if value is None else await processed(value, agent.output_processors, "output")
            typed = changed is not value and hasattr(type(value), "model_fields")
            released[key] = shape_of(type(value)).typed(changed) if typed else changed
    outputs = {label: released[id(value)] for label, value in worker.outputs.items() if id(value) in released}
    return outputs, [replace(each, result=released.get(id(each.result))) for each in worker.steps]


class _Iterations:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.brief, self.agent = worker, worker.brief, worker.brief.agent
        self.scorers = None if self.agent.is_task_complete is None else Scorers(self.agent.is_task_complete)
        self.answers: list[tuple[float, Any]] = []
        """The answers that were not accepted, with their total scores."""
        self.latest = Progress()

    async def run(self) -> tuple[Any, str | None]:
        """The result, and why it is incomplete if it is."""
        objection = None
        for iteration in range(1, self.agent.max_steps + 1):
            try:
                progress = await self.worker.advance(iteration)
            except StepError as error:
                if error._on_dismiss or not self._has_fallback():
                    raise
                return await self._best(), str(error)
            if progress.stuck:
                return await self._best(), progress.shortfall
            self.latest = progress
            scoring = await self._score(progress, iteration) if progress.finished else None
            event = self._event(progress, iteration)
            decision = await consult(self.agent, "on_iteration_complete", event)
            if progress.bailed or decision.get("stop"):
                return await self._stop(progress, scoring, iteration)
            objections = [*filter(None, (_objection(scoring), decision.get("feedback")))]
            if progress.finished and not objections:
                return progress.result, None
            if progress.finished:
                objection = " ".join(objections)
                self.answers.append((sum(each.score for each in scoring.scores) if scoring else 0, progress.result))
                self.brief.retract(objection)
            for each in objections:
                self.worker.hear(each)
        limit = f"it was not done after max_steps={self.agent.max_steps}"
        return await self._best(), f"{limit}. {objection}" if objection else limit

    async def _stop(self, progress: Progress, scoring: Scoring | None, iteration: int) -> tuple[Any, str | None]:
        """A hook ended the work. That is no failure, unless the last step or a scorer says otherwise."""
        if progress.shortfall is not None:
            return await self._best(), f"a hook stopped it after this: {progress.shortfall}"
        if progress.finished:
            return progress.result, _objection(scoring)
        result = await self._from_delegates()
        return result, _objection(await self._score(Progress(result, finished=True), iteration))

    def _has_fallback(self) -> bool:
        """Whether there is a result to give without asking a model that has just failed."""
        return bool(self.answers) or (self.latest.result is not None and self.brief.shape is None)

    async def _best(self) -> Any:
        if not self.answers:
            return await self._from_delegates()
        return max(reversed(self.answers), key=lambda each: each[0])[1]

    async def _from_delegates(self) -> Any:
        if self.latest.result is None or self.brief.shape is not None:
            return await self.worker.conclude()
        return to_text(self.latest.result)

    async def _score(self, progress: Progress, iteration: int) -> Scoring | None:
        return await self.scorers.score(self._event(progress, iteration)) if self.scorers else None

    def _event(self, progress: Progress, iteration: int) -> IterationEvent:
        return IterationEvent(
            prompt=self.brief.job.prompt,
            iteration=iteration,
            max_steps=self.agent.max_steps,
            finished=progress.finished,
            result=progress.result,
            text="" if progress.result is None else to_text(progress.result),
            outputs=dict(self.worker.outputs),
            steps=list(self.worker.steps),
            request_context=self.brief.step.runtime.request_context,
        )


def _objection(scoring: Scoring | None) -> str | None:
    return None if scoring is None or scoring.complete else wording.NOT_COMPLETE.format(reasons=scoring.reason)
