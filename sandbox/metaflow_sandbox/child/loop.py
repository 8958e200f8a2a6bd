"""An event loop with no I/O and no clock of its own, so the order of the host's answers decides everything."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Outside(Protocol):
    def wait(self) -> None:
        """Nothing is ready: take one answer."""

    def start_timer(self, seconds: float, fire: Callable[[], None]) -> Callable[[], object]:
        """Gives the function that withdraws the timer."""

    def unhandled(self, error: BaseException) -> None: ...


class _Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. Hashed by address, they would be woken and cancelled in another order each run."""

    def __init__(self, number: int, coroutine: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._number


class _Timer(asyncio.TimerHandle):
    withdraw: Callable[[], object] | None = None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._ready: deque[asyncio.Handle] = deque()
        self._now = 0.0
        self._numbers = itertools.count(1)

    def run_ready(self) -> None:
        ready = self._ready
        while ready:
            handle = ready.popleft()
            if not handle._cancelled:
                try:
                    handle._run()
                except (SystemExit, KeyboardInterrupt):
                    continue  # the task that raised it holds it, as it would any other exception

    def run_until_complete(self, future: Awaitable[T]) -> T:
        """Also serves `asyncio.run`, whose caller is the script's top level: that task stands aside meanwhile."""
        caller = asyncio.current_task(self)
        if caller is not None and hash(caller) != 1:
            raise RuntimeError("asyncio.run() cannot be called from a running task: use `await`")
        task = asyncio.ensure_future(future, loop=self)
        if caller is not None:
            asyncio._leave_task(self, caller)
        try:
            self.run_ready()
            while not task.done():
                self._outside.wait()
                self.run_ready()
        finally:
            if caller is not None:
                asyncio._enter_task(self, caller)
        return task.result()

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> _Timer:
        timer = _Timer(self._now + delay, callback, args, self, context)

        def fire() -> None:
            self.advance(timer.when())
            self._ready.append(timer)

        if delay <= 0:
            fire()
        elif delay < math.inf:
            timer.withdraw = self._outside.start_timer(delay, fire)
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> _Timer:
        return self.call_later(round(when - self._now, 9), callback, *args, context=context)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        if timer.withdraw is not None:
            timer.withdraw()

    def advance(self, when: float) -> None:
        self._now = max(self._now, when)

    def time(self) -> float:
        return self._now

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any) -> _Task:
        number = next(self._numbers)
        return _Task(number, coro, loop=self, name=name or f"Task-{number}", context=context)

    def run_in_executor(self, executor: object, func: Any, *args: Any) -> asyncio.Future[Any]:
        """There are no threads, and a script's functions only compute, so this one runs in its turn."""

        async def call() -> Any:
            return func(*args)

        return self.create_task(call())

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self._outside.unhandled(error)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def close(self) -> None:
        """Scripts close the loop that they think they made."""
