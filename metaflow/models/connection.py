"""One run's requests to one provider, through the openai SDK's raw requests. The SDK loads when first needed."""

import asyncio
import base64
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from metaflow.display import escaped
from metaflow.models.endpoints import Address
from metaflow.models.failures import Failure, diagnose, one_line
from metaflow.models.pacing import Gate
from metaflow.models.sse import EventStream
from metaflow.models.text import scrubbed
from metaflow.models.types import Json

if TYPE_CHECKING:
    import httpx2

    from metaflow.models.clients import Client, Route

_LINGER = 0.5
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Connection:
    def __init__(self, address: Address, gate: Gate, secrets: Sequence[str]) -> None:
        self.address, self.gate, self._secrets = address, gate, secrets
        self._parts = parts = urlsplit(address.url)
        self._host = parts.hostname or ""
        self._quota_passes = address.provider.name == "dashscope" or self._host.endswith(".aliyuncs.com")
        self._authorization = f"Bearer {address.key}" if address.key else None
        if parts.username and not address.key:
            pair = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            self._authorization, self._secrets = f"Basic {pair}", [pair, *secrets]
        # A short one may be a word that stands in for a key, and hiding it would change a reply.
        self._keys = [each.encode() for each in self._secrets if len(each) >= 16]
        self._routes: dict[str, Route] = {}
        self._client: Client | None = None

    async def post(self, path: str, body: Json, on_event: Callable[[Any], None] | None = None) -> Any:
        """The response's JSON, or None once a stream's events have gone to `on_event`. Raises Failure."""
        client = self._client or await self._open()
        route = self._routes.get(path) or self._route(client, path)
        try:
            response = await client.send(route, scrubbed(_encode(body)).encode(), stream=on_event is not None)
            if on_event is None:
                return self._decoded(response.content)
            try:
                return await self._read_events(client, response, on_event)
            finally:
                await response.aclose()
        except client.REFUSED as error:
            raise self._refused(error.response) from None
        except client.BROKEN as error:
            raise client.failure(error) from None

    def error_within(self, value: Any) -> Failure:
        """For an error that came inside a 200."""
        return diagnose(200, json.dumps(value), {}, quota_passes=self._quota_passes)

    def safe(self, text: str) -> str:
        """A server's words as one line for a terminal. Some servers repeat the key that they refuse."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return escaped(one_line(text))

    async def aclose(self) -> None:
        self.gate.reset()
        self._client, self._routes = None, {}

    def _route(self, client: "Client", path: str) -> "Route":
        return self._routes.setdefault(path, client.route(self._url(path), self._authorization, self.address.headers))

    async def _open(self) -> "Client":
        from metaflow.models.clients import client_for

        local = self._parts.scheme == "http" and self._host in ("localhost", "127.0.0.1", "::1")
        self._client = await client_for(self._url(""), self._authorization, local=local)
        return self._client

    def _url(self, path: str) -> str:
        parts = self._parts
        base = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=base + path, fragment="").geturl()

    def _refused(self, response: "httpx2.Response") -> Failure:
        headers: Mapping[str, str] = response.headers
        if 300 <= response.status_code < 400:
            target = headers.get("location", "nowhere").partition("?")[0]
            return Failure("address", f"it redirects to {target}, and redirects are not followed")
        return diagnose(response.status_code, response.text, headers, quota_passes=self._quota_passes)

    def _decoded(self, data: bytes) -> Any:
        for key in self._keys:  # a gateway may repeat the request's headers in a reply
            data = data.replace(key, b"[key]")
        try:
            value = json.loads(data.decode("utf-8", "replace").removeprefix("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            what = "a web page" if data.lstrip().startswith(b"<") else "not whole JSON"
            raise Failure("passing", f"its response was {what}") from None
        if not isinstance(value, dict) or value.get("error") or value.get("object") == "error":
            raise self.error_within(value)
        return value

    async def _read_events(self, client: "Client", response: "httpx2.Response", on_event: Callable[[Any], None]) -> Any:
        stream, pieces = EventStream(), response.aiter_bytes()
        async for piece in pieces:
            for event in stream.feed(piece):
                on_event(self._decoded(event))
            if stream.done:
                # Reading to the end keeps the connection. The reply is whole, so a server that lingers is left.
                with suppress(*client.BROKEN):
                    async with asyncio.timeout(_LINGER):
                        async for _ in pieces:
                            pass
                return None
        for event in stream.feed(b"\n\n"):
            on_event(self._decoded(event))
        return None if stream.begun else self._decoded(stream.body())
