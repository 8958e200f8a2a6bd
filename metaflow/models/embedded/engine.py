"""Starts the engine's process and talks to it. There is one per model, shared by every run and event loop."""

import asyncio
import atexit
import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path

from metaflow.models.embedded.phases import StallDetector, StartMode
from metaflow_sandbox.types import Json

_SERVER = ("-P", "-m", "metaflow.models.embedded.server")
_POLL_SECONDS, _REMINDER_SECONDS = 1, 20


class EngineProcess:
    """A running `server.py`. Each listener gets messages on its own loop, and the last is `{"died": status}`.

    A start that stalls ends with `{"stalled": seconds}`, and the process is killed.
    """

    def __init__(self, model: str, cache: Path, env: Mapping[str, str], mode: StartMode) -> None:
        self.mode = mode
        self.stalls = StallDetector()
        self.loaded: Json | None = None
        """The message that ended the load."""
        self.alive = True
        self._ids = itertools.count()
        self._listeners: dict[int, Callable[[Json], object]] = {}
        self._lock = threading.Lock()
        self._notes: list[Json] = []
        self._writing = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, *_SERVER, model, str(cache), mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "RUST_LOG": "off", "RUST_BACKTRACE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", **env},
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        self.pid = self._process.pid
        atexit.register(self.stop)
        threading.Thread(target=self._read, daemon=True, name="metaflow-embedded").start()
        threading.Thread(target=self._watch_start, daemon=True, name="metaflow-embedded-start").start()

    @contextlib.contextmanager
    def listening(self, request: Json | None = None) -> Iterator[Callable[[], Awaitable[Json]]]:
        """Yields a function that waits for the next message about `request`, or with none, about the load.

        Leaving the block cancels the request.
        """
        loop, id_ = asyncio.get_running_loop(), next(self._ids)
        queue: asyncio.Queue[Json] = asyncio.Queue()

        async def receive() -> Json:
            message = await queue.get()
            if "raised" in message:
                raise message["raised"]
            if "bug" in message:
                raise RuntimeError(f"a bug in the embedded engine's process:\n{message['bug']}")
            return message

        with self._lock:
            self._listeners[id_] = lambda message: loop.call_soon_threadsafe(queue.put_nowait, message)
            missed = [] if request else self._load_messages()
            if not missed and not self.alive:
                missed = [{"died": self._process.returncode}]
            for message in missed:
                queue.put_nowait(message)
        try:
            if request:
                self._write({"id": id_, "request": request})
            yield receive
        finally:
            with self._lock:
                del self._listeners[id_]
            if request:
                self._write({"cancel": id_})

    def stop(self) -> None:
        self.alive = False
        atexit.unregister(self.stop)
        self._process.kill()
        self._process.wait()

    def _load_messages(self) -> list[Json]:
        return [self.loaded] if self.loaded else self._notes

    def _write(self, command: Json) -> None:
        assert self._process.stdin
        line = json.dumps(command).encode() + b"\n"
        with self._writing, contextlib.suppress(OSError, ValueError):  # the reader reports its death
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(OSError), self._process:
            try:
                for line in self._process.stdout:
                    if line.endswith(b"\n"):  # the process may die in the middle of one
                        self._dispatch(json.loads(line))
            except Exception as error:  # left in this thread, it would show as an engine that never answers
                self.alive = False
                self._dispatch({"raised": error})
                self._process.kill()
        self._dispatch({"died": self._process.wait()})

    def _watch_start(self) -> None:
        """The engine cannot speak for itself while it loads, because it holds the GIL."""
        import psutil

        with contextlib.suppress(psutil.Error):  # the reader reports its death
            process = psutil.Process(self.pid)
            while not self.loaded:
                time.sleep(_POLL_SECONDS)
                cpu = process.cpu_times()
                with self._lock:
                    if self.loaded:
                        return
                    stalled = self.stalls.stalled_for(_POLL_SECONDS, cpu.user + cpu.system)
                    silent = self.stalls.silent_seconds
                    if self._notes and (last := self._notes[-1])["progress"] == 0 and not silent % _REMINDER_SECONDS:
                        self._tell_listeners(last | {"note": f"{last['note']}, {silent:g} s so far"})
                if stalled:
                    self._dispatch({"stalled": stalled})
                    self._process.kill()

    def _dispatch(self, message: Json) -> None:
        with self._lock:
            self.alive = self.alive and "died" not in message
            if "note" in message:
                self._notes.append(message)
                self.stalls.note_report(message["phase"])
            elif "id" not in message and self.loaded is None:
                self.loaded = message
            self._tell_listeners(message)

    def _tell_listeners(self, message: Json) -> None:
        for id_, listener in self._listeners.items():
            if message.get("id", id_) == id_:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    listener(message)


_engines: dict[tuple[str, Path], EngineProcess] = {}
_starting = threading.Lock()


def engine_for(model: str, cache: Path, env: Mapping[str, str], mode: StartMode) -> EngineProcess:
    with _starting:
        engine = _engines.get((model, cache))
        if engine is None or not engine.alive:
            engine = _engines[model, cache] = EngineProcess(model, cache, env, mode)
        return engine


def stop_engines() -> None:
    with _starting:
        while _engines:
            _engines.popitem()[1].stop()
