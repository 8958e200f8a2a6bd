"""The one blocking form of every async call."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def blocking(call: Awaitable[T]) -> T:
    """Wait for `call` from plain code. Where a loop is running already, as in a notebook, it gets a thread."""
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        started.set_result(task := asyncio.ensure_future(call))
        return await task

    if asyncio._get_running_loop() is None:
        return asyncio.run(main())

    def work() -> None:
        with suppress(BaseException):  # the task holds it
            asyncio.run(main())
        ended.set()

    ended = threading.Event()
    threading.Thread(target=work, name="metaflow-blocking").start()
    task = started.result()
    try:
        ended.wait()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # it has just ended
            task.get_loop().call_soon_threadsafe(task.cancel)
        ended.wait()
        raise
    return task.result()
