"""What hooks are given, and what they may give back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from metaflow_sandbox.language.concurrency import resolve
from metaflow_sandbox.language.errors import StepError
from metaflow_sandbox.language.results import Delegation
from metaflow_sandbox.language.runtime import Json

Hook = Callable[[Any], Any]

_DECISIONS: dict[str, dict[str, type]] = {
    "on_delegation_start": {"prompt": str, "max_steps": int, "reject": str},
    "on_delegation_complete": {"feedback": str, "bail": bool},
    "on_iteration_complete": {"feedback": str, "stop": bool},
}


@dataclass(frozen=True, slots=True)
class DelegationEvent:
    """For `on_delegation_start`, `message_filter` and `on_delegation_complete`, which alone sees a result."""

    delegate: str
    prompt: str
    iteration: int
    messages: list[Json]
    request_context: Json
    result: Any = None
    text: str = ""
    error: StepError | None = None


@dataclass(frozen=True, slots=True)
class IterationEvent:
    """For `on_iteration_complete` and scorers. `result` is the answer if `finished`, or else the latest result."""

    prompt: str
    iteration: int
    max_steps: int
    finished: bool
    result: Any
    text: str
    outputs: dict[str, Any]
    steps: list[Delegation]
    request_context: Json


async def consult(agent: object, name: str, event: object) -> Json:
    """A hook's decision, checked. It is empty where the hook has nothing to say."""
    hook: Hook | None = getattr(agent, name)
    decision = None if hook is None else await resolve(hook(event))
    if decision is None:
        return {}
    allowed = _DECISIONS[name]
    if not isinstance(decision, Mapping):
        wrong = f"a {type(decision).__name__}"
    else:
        given = {key: value for key, value in decision.items() if value is not None}
        misfits = [key for key, value in given.items() if not isinstance(value, allowed.get(key, ()))]
        if not misfits:
            return given
        wrong = f"{misfits[0]!r}: {type(given[misfits[0]]).__name__}"
    keys = ", ".join(f'"{key}": {kind.__name__}' for key, kind in allowed.items())
    raise TypeError(f"{name} must return None to go on, or a dict with any of {keys}; it gave {wrong}")


async def let_through(message_filter: Hook, event: DelegationEvent) -> list[Json]:
    chosen = await resolve(message_filter(event))
    if not isinstance(chosen, list | tuple) or not all(
        isinstance(each, Mapping) and "role" in each and "content" in each for each in chosen
    ):
        raise TypeError(
            'message_filter must return a list of {"role", "content"} dicts, such as event.messages[-2:] or []'
        )
    return list(chosen)
