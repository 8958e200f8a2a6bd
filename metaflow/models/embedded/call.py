"""One call to the embedded engine, through its tries."""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Protocol

from metaflow import prompt_files
from metaflow.models.embedded.copying import ReplyFault, fault_of, is_looping, without_label
from metaflow.models.embedded.engine import EngineProcess
from metaflow.models.embedded.framing import FramedMessages, frame
from metaflow.models.http.errors import one_line
from metaflow.models.replies.finish import ending_of
from metaflow.models.replies.json_values import fix_surrogates_in_json
from metaflow.models.replies.reasoning import without_reasoning
from metaflow.models.replies.text import DeltaFilter
from metaflow.models.tokens import usage_of
from metaflow.models.types import FailedTry, ModelCallError, ModelRequest, Reply, StreamWatcher
from metaflow.models.wire.emulated_tools import read_emulated_calls
from metaflow.models.wire.prepare import Quirks, prepare_request
from metaflow.models.wire.schemas import wire_schema
from metaflow.settings.providers import Quirk
from metaflow.usage import Usage
from metaflow_sandbox.types import Json

DEFAULT_MAX_TOKENS = 1024
_ENGINE_TRIES = 2
_SAMPLING = {"top_p": 0.9, "top_k": 40, "enable_thinking": False}
_TEMPERATURE, _VARIED_TEMPERATURE = 0.3, 0.8
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""Left free to, a small model pads with whitespace until it runs out of tokens. The separators are those of the
examples and outlines that it is shown."""
_ADVICE = {ReplyFault.MARKUP: "own_words", ReplyFault.COPY: "own_words", ReplyFault.UNCHANGED: "unchanged"}
_UNCHANGED_NOTICE = "{} gave its context back unchanged, twice. Check the result: that is seldom what a step is for"


class EngineAccess(Protocol):
    """What the calls of one model share."""

    name: str
    timeout: float
    quirks: Quirks
    batch: asyncio.Semaphore

    async def engine(self) -> EngineProcess:
        """The engine, once it is ready."""

    def context_window(self) -> int | None: ...

    def notify_once(self, text: str) -> None: ...


@dataclass(frozen=True)
class _EngineRequest:
    payload: Json
    framed: FramedMessages

    @property
    def is_free_text(self) -> bool:
        return "grammar" not in self.payload


class EmbeddedCall:
    """A failure of the engine is tried once more, and so is a reply that has a `ReplyFault`."""

    def __init__(self, model: EngineAccess, request: ModelRequest, watcher: StreamWatcher | None) -> None:
        self._model, self._request = model, request
        self._deltas = DeltaFilter(watcher, request) if watcher else None
        self._engine_failures = 0
        self._earlier_fault: ReplyFault | None = None

    async def send(self, max_tokens: int | None) -> Reply | FailedTry:
        model, request = self._model, self._request
        asked = await asyncio.to_thread(self._build, max_tokens)  # the first one loads the language identifier
        async with model.batch:
            text, end = await self._generate(await model.engine(), asked)
        if "fault" not in end and ("finish" not in end or ending_of(end["finish"]) == "error"):
            return self._after_engine_failure(reason_of(end))
        usage = usage_of(end.get("usage"), request, {"content": text})
        text, fault = without_reasoning(text, request.messages), end.get("fault")
        if asked.is_free_text and not fault:
            text = without_label(text, asked.framed)
            is_endless = ending_of(end["finish"]) == "length" and is_looping(text, asked.framed.text)
            fault = ReplyFault.LOOP if is_endless else fault_of(text, asked.framed)
        if fault and not self._earlier_fault:
            self._earlier_fault = fault
            self._discard(fault.value)
            return FailedTry(replace(usage, calls=0), fault.value)
        if fault is ReplyFault.UNCHANGED:
            model.notify_once(_UNCHANGED_NOTICE.format(model.name))
        elif fault:
            self._discard(fault.value)
            return Reply("", "error", usage, error=("failed", f"{fault.value} (asked twice): use a larger model"))
        reply = Reply(text, end["finish"], usage)
        reply = read_emulated_calls(reply, request) if request.may_call_tools else reply
        if self._deltas:
            self._deltas.finish(reply.text)
        return reply

    def _build(self, max_tokens: int | None) -> _EngineRequest:
        request, fault = self._request, self._earlier_fault
        schema = wire_schema(request.schema, "any").json if request.schema and not request.may_call_tools else None
        framed = frame(request.messages, schema)
        shown = replace(request, messages=framed.messages, schema=None if schema is not None else request.schema)
        prepared = prepare_request(shown, self._model.quirks, "any")
        messages = [{"role": each["role"], "content": each.get("content") or ""} for each in prepared.messages]
        if fault in _ADVICE:
            messages[-1]["content"] += "\n\n" + prompt_files.table("embedded.toml")[_ADVICE[fault]]
        if prepared.format:  # of the emulated tools
            schema = prepared.format["json_schema"]["schema"]
        payload = _SAMPLING | {
            "messages": fix_surrogates_in_json(messages),
            "max_tokens": min(filter(None, (max_tokens, request.max_tokens)), default=DEFAULT_MAX_TOKENS),
            "temperature": self._temperature(is_free_text=schema is None),
        }
        if schema is not None:
            payload |= {"grammar_type": "json_schema", "grammar": json.dumps(schema | {"x-guidance": _JSON_LAYOUT})}
        return _EngineRequest(payload, framed)

    def _temperature(self, *, is_free_text: bool) -> float:
        """A script that sends the same prompt again wants another text, and so does a reply that went wrong."""
        if self._request.temperature is not None:
            return self._request.temperature
        wants_another = self._request.sample or self._earlier_fault not in (None, ReplyFault.UNCHANGED)
        return _VARIED_TEMPERATURE if is_free_text and wants_another else _TEMPERATURE

    async def _generate(self, engine: EngineProcess, asked: _EngineRequest) -> tuple[str, Json]:
        """The text, and the engine's last message, or `{"fault": …}` if the reply was stopped."""
        text, prompt, model = "", asked.framed.text, self._model
        stops_loops = asked.is_free_text and not self._earlier_fault  # the repetition may be what was asked for
        if self._deltas:
            self._deltas.begin(wrapped=False, silent=self._request.may_call_tools)
        deadline = asyncio.timeout(model.timeout)
        try:
            async with deadline:
                with engine.listening(asked.payload) as receive:
                    while "text" in (message := await receive()):
                        text += message["text"]
                        if stops_loops and is_looping(text, prompt):
                            return text, {"fault": ReplyFault.LOOP}
                        if self._deltas:
                            self._deltas.add(message["text"])
        except TimeoutError:
            if not deadline.expired():  # an event listener raised it
                raise
            raise ModelCallError(
                f"{model.name} did not finish within {model.timeout:g} s: raise --call-timeout or lower --concurrency"
            ) from None
        return text, message

    def _after_engine_failure(self, reason: str) -> Reply | FailedTry:
        model = self._model
        self._discard(reason)
        if "Prompt sequence length is greater" in reason:
            detail = f"its context holds {context:,} tokens" if (context := model.context_window()) else reason
            return Reply("", "error", usage_of(None, self._request, {}), error=("overflow", detail))
        self._engine_failures += 1
        if self._engine_failures >= _ENGINE_TRIES:
            raise ModelCallError(f"{model.name} failed ({reason}): try again, or use another model")
        if "system role" in reason.lower():
            model.quirks |= {Quirk.NO_SYSTEM}
            return FailedTry(Usage())
        return FailedTry(Usage(), reason)

    def _discard(self, reason: str) -> None:
        if self._deltas:
            self._deltas.discard(reason)


def reason_of(message: Json) -> str:
    """Why the engine's start or its reply ended badly, for a person."""
    if "died" in message:
        return f"its process ended with status {message['died']}, perhaps for lack of memory"
    if "stalled" in message:
        return f"it made no progress for {message['stalled']:g} s"
    return one_line(message.get("error") or message.get("failed") or "the reply broke off")
