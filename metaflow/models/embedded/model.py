"""The `Model` in front of the embedded engine. It starts the engine, and `call.py` asks it."""

import asyncio

from metaflow.errors import UsageError
from metaflow.models.embedded import weights
from metaflow.models.embedded.call import DEFAULT_MAX_TOKENS, EmbeddedCall, reason_of
from metaflow.models.embedded.engine import EngineProcess, engine_for
from metaflow.models.embedded.phases import StartMode
from metaflow.models.embedded.source import resolve_source
from metaflow.models.http.errors import one_line
from metaflow.models.types import ModelRequest, Notify, RetryingModel, SendTry, StreamWatcher
from metaflow.models.wire.effort import effort_notice
from metaflow.settings.definitions import Settings
from metaflow.settings.paths import cache_folder
from metaflow.settings.providers import DEFAULT_EMBEDDED, SMALLER_EMBEDDED, Quirk

BATCH = 8
"""Calls in the engine at once. The rest wait their turn outside, where their deadline is not yet running."""
_KILLED = -9
"""The status of a process that the system has ended for lack of memory."""
_KNOWN_CONTEXTS = {"HuggingFaceTB/SmolLM2-": 8192, "HuggingFaceTB/SmolLM3-": 65536}
_WEAK_MODEL_NOTICE = (
    "{} is a small model running on this machine: expect weak answers. For better ones, set a provider's key "
    "(such as OPENAI_API_KEY) or name a larger model (-m ollama/NAME)"
)
_OTHER_MODEL_NOTICE = {
    DEFAULT_EMBEDDED: f". For a smaller and faster model with weaker answers, use -m {SMALLER_EMBEDDED}",
    SMALLER_EMBEDDED: f". With 12 GB of memory, -m {DEFAULT_EMBEDDED} also answers better, but more slowly",
}


class EmbeddedModel(RetryingModel):
    embedded = True
    default_max_tokens = DEFAULT_MAX_TOKENS

    def __init__(self, name: str, settings: Settings, notify: Notify) -> None:
        self.name, self.timeout, self._notify = name, settings.call_timeout, notify
        self._source = resolve_source(name.partition("/")[2], settings.folder)
        self._env = {"HF_TOKEN": token} if (token := settings.env.get("HF_TOKEN")) else {}
        self._context = next((size for start, size in _KNOWN_CONTEXTS.items() if self._source.startswith(start)), None)
        self.quirks = frozenset({Quirk.NO_TOOLS})
        self.batch = asyncio.Semaphore(BATCH)
        self._engine: EngineProcess | None = None
        self._preparing = asyncio.Lock()
        self._notices: set[str] = set()
        self._warned_of_effort = False

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
        return 0.0

    def context_window(self) -> int | None:
        return self._context

    def needs_download(self) -> bool:
        return weights.needs_download(self._source, cache_folder() / "models")

    async def prepare(self) -> None:
        await self.engine()

    def start_call(self, request: ModelRequest, watcher: StreamWatcher | None) -> SendTry:
        # Thinking stays off: a schema's grammar leaves it no room, and on a CPU it would take minutes.
        if not self._warned_of_effort and (notice := effort_notice(self.name, request.effort, "none")):
            self._warned_of_effort = True
            self._notify(notice)
        return EmbeddedCall(self, request, watcher).send

    def notify_once(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._notify(text)

    async def engine(self) -> EngineProcess:
        if self._engine and self._engine.alive:
            return self._engine
        async with self._preparing:
            self.notify_once(_WEAK_MODEL_NOTICE.format(self.name) + _OTHER_MODEL_NOTICE.get(self.name, ""))
            if not (self._engine and self._engine.alive):
                self._engine = await self._start("usual")
            return self._engine

    async def _start(self, mode: StartMode) -> EngineProcess:
        engine = engine_for(self._source, cache_folder() / "models", self._env, mode)
        with engine.listening() as receive:
            while "note" in (message := await receive()):
                self._notify(message["note"], message["progress"])
        if "ready" in message:
            self._context = message["ready"] or self._context
            return engine
        engine.stop()
        if message.get("usage_error"):
            raise UsageError(one_line(message["failed"]))
        phase, reason = engine.stalls.phase, reason_of(message)
        if phase == "load kept" and engine.mode == "usual" and message.get("died") != _KILLED:  # they may be damaged
            self._notify(f"The kept weights did not load ({reason}), so they are made again")
            return await self._start("rebuild")
        # To write the weights out takes twice the memory, and mistral.rs 0.9 deadlocks if about 11 GiB is then free.
        if phase == "quantise" and "failed" not in message:
            self._notify(f"Quantising did not finish ({reason}), so this time the weights are loaded and not kept")
            return await self._start("unkept")
        if phase == "download":
            raise UsageError(f"cannot download {self._source} ({reason}): check the network, and try again")
        if "failed" not in message:
            step = "close other programs and try again, or use a smaller model"
        elif self._source.endswith(".gguf"):
            step = "if the file is incomplete, download it again, and otherwise try another model"
        else:
            step = "try another model"
        raise UsageError(f"the embedded engine cannot load {self._source} ({reason}): {step}")
