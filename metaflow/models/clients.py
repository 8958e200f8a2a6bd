"""The openai SDK's client over aiohttp. Importing this loads the SDK.

A client lasts as long as its event loop. In a program each agent call may be a run of its own, and should not pay
for loading certificates and a TLS handshake again.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import aiohttp
import httpx2
import openai
from openai._models import FinalRequestOptions as Route

from metaflow.models.failures import Failure

__all__ = ["Client", "Route", "client_for"]

CONNECT_TIMEOUT = 10.0
_JSON = "application/json"
_HEADERS = {"Accept": _JSON, "Content-Type": _JSON, "User-Agent": f"metaflow-agents OpenAI/Python {openai.__version__}"}


class Client(openai.AsyncOpenAI):
    """Holds no key, and sends no headers but these and a route's own. The SDK would add OPENAI_* variables.

    Working out a request's URL and headers is two fifths of the SDK's time, and gives the same for every call. So
    it is done once for each route.
    """

    REFUSED = openai.APIStatusError
    BROKEN = (
        openai.APIConnectionError,
        httpx2.HTTPError,
        aiohttp.ClientError,
        aiohttp.http.HttpProcessingError,
        OSError,
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._built: dict[object, httpx2.Request] = {}

    @property
    def default_headers(self) -> dict[str, Any]:
        return _HEADERS

    def route(self, url: str, authorization: str | None, headers: Mapping[str, str]) -> Route:
        own = {"Authorization": authorization or openai.omit, "x-stainless-retry-count": openai.omit, **headers}
        return Route.construct(method="post", url=url, headers=own)

    async def send(self, route: Route, content: bytes, *, stream: bool) -> httpx2.Response:
        options = route.model_copy(update={"content": content})
        response: httpx2.Response = await self.request(httpx2.Response, options, stream=stream)  # type: ignore[type-var]
        return response

    def _build_request(self, options: Any, **more: Any) -> httpx2.Request:
        key = (options.url, *options.headers.items())
        if (first := self._built.get(key)) is None:
            first = self._built[key] = super()._build_request(options, **more)
            for name in ("Content-Length", "Cookie"):  # aiohttp sets both
                first.headers.pop(name, None)
        body = httpx2.ByteStream(options.content)
        request = httpx2.Request("POST", first.url, headers=first.headers, stream=body, extensions=first.extensions)
        request.read()
        return request

    @staticmethod
    def failure(error: BaseException) -> Failure:
        """The SDK calls every connection error a timeout, so the cause is looked for further down."""
        chain = [error]
        while cause := chain[-1].__cause__:
            chain.append(cause)
        for each in chain:
            if isinstance(each, ssl.SSLCertVerificationError):
                return Failure("address", f"its certificate is not trusted ({each.verify_message}; see SSL_CERT_FILE)")
        for each in chain:
            if isinstance(each, aiohttp.ClientConnectorError):
                refused = isinstance(each.os_error, ConnectionRefusedError)
                return Failure("unreachable", "the connection was refused" if refused else str(each.os_error))
            if isinstance(each, aiohttp.ConnectionTimeoutError):
                return Failure("unreachable", f"no connection within {CONNECT_TIMEOUT:.0f} s")
        return Failure("passing", f"the connection broke ({type(chain[-1]).__name__})")


class _Http(openai.DefaultAioHttpClient):
    """Leaves out the layers for redirects, authentication flows and a second cookie jar. None of them is used."""

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        response = await self._transport_for_url(request.url).handle_async_request(request)
        response.request = request
        if not stream:
            try:
                await response.aread()
            except BaseException:
                await response.aclose()
                raise
        return response


_Key = tuple[asyncio.AbstractEventLoop, str, str | None]
_open: dict[_Key, tuple[Client, AsyncGenerator[None, None]]] = {}


async def client_for(url: str, account: str | None, *, local: bool) -> Client:
    """Accounts are kept apart, because a client keeps cookies."""
    key = (asyncio.get_running_loop(), url, account)
    if key not in _open:
        for stale in [each for each in list(_open) if each[0].is_closed()]:
            _open.pop(stale, None)
        client = _made(url, local)
        _open[key] = (client, closer := _closing(key, client))
        await anext(closer)
    return _open[key][0]


async def _closing(key: _Key, client: Client) -> AsyncGenerator[None, None]:
    """A loop's one hook for its own end: it closes the generators that are still suspended."""
    try:
        yield
    finally:
        _open.pop(key, None)
        await client.close()


def _made(url: str, local: bool) -> Client:
    # A proxy cannot reach our loopback, and without one plain HTTP needs no certificates, which are slow to load.
    http = _Http(
        follow_redirects=False,  # a redirect would take the prompt and the provider's own headers elsewhere
        limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),  # the gate is the limit
        trust_env=not local,
        verify=not local,
    )
    timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT)
    return Client(api_key="none", base_url=url, max_retries=0, timeout=timeout, http_client=http)
