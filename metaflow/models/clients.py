"""The openai SDK's client over aiohttp. Importing this loads the SDK.

A client lasts as long as its event loop. In a program each agent call may be a run of its own, and should not pay
for loading certificates and a TLS handshake again.
"""

import asyncio
from collections.abc import AsyncGenerator

import httpx2
import openai

CONNECT_TIMEOUT = 10.0
_JSON = "application/json"
_HEADERS: dict[str, str | openai.Omit] = {
    "Accept": _JSON,
    "Content-Type": _JSON,
    "User-Agent": f"metaflow-agents OpenAI/Python {openai.__version__}",
}


class Client(openai.AsyncOpenAI):
    """Holds no key, and sends no headers but these and a request's own. The SDK would add OPENAI_* variables."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return _HEADERS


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
    http = openai.DefaultAioHttpClient(
        follow_redirects=False,  # a redirect would take the prompt and the provider's own headers elsewhere
        limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),  # the gate is the limit
        trust_env=not local,
        verify=not local,
    )
    timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT)
    return Client(api_key="none", base_url=url, max_retries=0, timeout=timeout, http_client=http)
