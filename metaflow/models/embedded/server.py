"""The main module of the engine's process. It reads and writes JSON lines, and exits when its input closes.

In:  {id, request} | {cancel}
Out: {note, progress, phase} | {ready: context} | {failed, usage_error} | {id, text} | {id, finish, usage}
     | {id, error} | {bug: traceback} | {id, bug: traceback}
"""

import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from metaflow.errors import UsageError
from metaflow.models.embedded.download import BUGS
from metaflow.models.embedded.phases import StartMode, StartPhase
from metaflow.models.embedded.prefixes import ReadPrompts
from metaflow.models.embedded.weights import KEPT_PROMPTS, load
from metaflow_sandbox.types import Json

_ARRIVAL_SECONDS = 0.03
"""The calls of a fan-out arrive within about this time."""


class EngineServer:
    """Loads one model, and answers each request in a thread of its own."""

    def __init__(self, out: TextIO) -> None:
        self._out, self._writing = out, threading.Lock()
        self._prompting = threading.Lock()
        self._active: set[int] = set()
        self._unread: dict[int, list[Json]] = {}
        """The prompts that wait for the engine."""
        self._read = ReadPrompts(KEPT_PROMPTS)
        self._runner: Any = None

    def load(self, model: str, cache: Path, mode: StartMode) -> None:
        def report(phase: StartPhase, text: str, progress: float | None = None, /) -> None:
            self._send({"note": text, "progress": progress, "phase": phase})

        try:
            with _ending_with_input():
                self._runner = load(model, cache, report, mode)
            self._send({"ready": self._runner.max_sequence_length()})
        except BUGS:
            self._send({"bug": traceback.format_exc()})
        except BaseException as error:  # a Rust panic is not an Exception
            self._send({"failed": str(error), "usage_error": isinstance(error, UsageError)})

    def listen(self) -> None:
        for line in sys.stdin:
            command = json.loads(line)
            if "cancel" in command:
                self._active.discard(command["cancel"])
            else:
                self._active.add(command["id"])
                threading.Thread(target=self._answer, args=(command["id"], command["request"]), daemon=True).start()

    def _answer(self, id_: int, request: Json) -> None:
        """Always streamed: dropping a stream is the only way to stop the engine's work on it."""
        try:
            self._unread[id_] = messages = request["messages"]
            time.sleep(_ARRIVAL_SECONDS)
            # mistral.rs 0.9 fails when it reads two prompts in one step, so only the replies are batched.
            with self._prompting:
                del self._unread[id_]
                if id_ not in self._active:
                    return
                if shared := self._read.unread_start(messages, list(self._unread.values())):
                    self._read_into_cache(shared, request["enable_thinking"])
                stream = self._start(request)
                first = list(itertools.islice(stream, 1))
            for chunk in itertools.chain(first, stream):
                if id_ not in self._active:
                    return
                choice = chunk.choices[0]
                if choice.delta.content:
                    self._send({"id": id_, "text": choice.delta.content})
                if choice.finish_reason:
                    self._read.add(messages)
                    usage = {name: getattr(chunk.usage, name, 0) for name in ("prompt_tokens", "completion_tokens")}
                    self._send({"id": id_, "finish": choice.finish_reason, "usage": usage})
                    return
            self._send({"id": id_, "error": "the reply broke off"})
        except BUGS:
            self._send({"id": id_, "bug": traceback.format_exc()})
        except BaseException as error:
            self._send({"id": id_, "error": str(error)})
        finally:
            self._active.discard(id_)

    def _start(self, request: Json) -> Any:
        from mistralrs import ChatCompletionRequest

        return self._runner.send_chat_completion_request(ChatCompletionRequest(model="default", stream=True, **request))

    def _read_into_cache(self, messages: list[Json], thinking: bool) -> None:
        """A chat template may begin differently when it is to think."""
        for chunk in self._start({"messages": messages, "max_tokens": 1, "enable_thinking": thinking}):
            if chunk.choices[0].finish_reason:
                break
        self._read.add(messages)

    def _send(self, message: Json) -> None:
        with self._writing:
            self._out.write(json.dumps(message) + "\n")
            self._out.flush()


@contextmanager
def _ending_with_input() -> Iterator[None]:
    """A load holds the GIL, so `listen` would not see its input end. SIGIO kills the process instead.

    No command is sent during a load, so only the end of the input can raise that signal.
    """
    if sys.platform != "linux":
        yield
        return
    import fcntl

    flags = fcntl.fcntl(0, fcntl.F_GETFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, flags | os.O_ASYNC)
    try:
        yield
    finally:
        fcntl.fcntl(0, fcntl.F_SETFL, flags)


def main(model: str, cache: str, mode: str) -> None:
    server = EngineServer(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)  # whatever the engine prints stays out of the protocol
    threading.Thread(target=server.load, args=(model, Path(cache), cast(StartMode, mode)), daemon=True).start()
    try:
        server.listen()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
