"""What an agent does in one iteration. A supervisor's worker is in supervisor.py."""

from dataclasses import dataclass
from typing import Any

from metaflow_sandbox.language import wording
from metaflow_sandbox.language.briefing import Brief
from metaflow_sandbox.language.outside import workflow
from metaflow_sandbox.language.results import Delegation
from metaflow_sandbox.language.turns import say


@dataclass(frozen=True, slots=True)
class Progress:
    result: Any = None
    finished: bool = False
    """`result` is meant as the answer."""
    bailed: bool = False
    shortfall: str | None = None
    """What is wrong with stopping here."""
    stuck: bool = False


class Worker:
    """An agent on its own: each iteration is one answer."""

    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.talk = brief.talk(brief.system, brief.request, brief.tools)
        self.outputs: dict[str, Any] = {}
        self.steps: list[Delegation] = []

    async def advance(self, iteration: int) -> Progress:
        return Progress(await self.conclude(), finished=True)

    async def conclude(self) -> Any:
        """An answer now, from what there is."""
        return await self.brief.answer(self.talk)

    def hear(self, feedback: str) -> None:
        say(self.talk, wording.FEEDBACK.format(feedback=feedback))


class WorkflowWorker(Worker):
    """A saved workflow in an agent's place: the task is its goal, and the data are its inputs."""

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._goal = brief.job.prompt

    async def conclude(self) -> Any:
        agent, job, shape = self.brief.agent, self.brief.job, self.brief.shape
        inputs = job.known if agent.input is None else job.context
        result = await workflow(agent.workflow or agent.name, inputs, goal=self._goal)
        return shape.check(result) if shape else result

    def hear(self, feedback: str) -> None:
        self._goal += "\n\n" + wording.FEEDBACK.format(feedback=feedback)
