"""Finds the start that the prompts of a fan-out share, so that the engine reads it only once.

The engine reuses what it has read only once that request has finished, so requests that run together would each read
their shared start. It is therefore sent first, as a request for one token. It must be the start alone, and no whole
prompt: the engine batches only the replies of requests that took the same number of tokens from its cache.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from metaflow_sandbox.types import Json

_LEAST_SHARED = 150
"""In characters. To read fewer again is no slower than the extra request."""


def _text(messages: Sequence[Json]) -> str:
    return "\0".join(each["content"] for each in messages)


class ReadPrompts:
    """The prompts that the engine still has in its cache."""

    def __init__(self, most: int) -> None:
        self._prompts: deque[str] = deque(maxlen=most)

    def add(self, messages: Sequence[Json]) -> None:
        self._prompts.append(_text(messages))

    def unread_start(self, messages: Sequence[Json], waiting: Iterable[Sequence[Json]]) -> list[Json] | None:
        """The start that `messages` shares with other requests, if enough of it is not in the cache."""
        prompt = _text(messages)
        cached = max((_shared_length(prompt, each) for each in list(self._prompts)), default=0)
        shared = [_shared_length(prompt, _text(each)) for each in waiting]
        length = min((each for each in shared if each - cached >= _LEAST_SHARED), default=0)
        return _cut(messages, length) if length else None


def _shared_length(first: str, second: str) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071 (these are no paths)


def _cut(messages: Sequence[Json], length: int) -> list[Json]:
    """The first `length` characters of `_text`, as messages that every chat template takes."""
    start: list[Json] = []
    for message in messages:
        if length >= 0:
            start.append(message | {"content": message["content"][:length]})
        length -= len(message["content"]) + 1
    return start if start[-1]["role"] == "user" else [*start, {"role": "user", "content": "."}]
