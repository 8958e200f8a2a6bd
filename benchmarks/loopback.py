"""A model on loopback that answers after a fixed time, in a process of its own, and says when it was called."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

REPLY = json.dumps({"title": "A finding", "score": 7, "ok": True})


@contextmanager
def model(latency: float) -> Iterator[str]:
    """Gives its base URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, __file__, str(listener.fileno()), str(latency)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                calls(url := f"http://127.0.0.1:{listener.getsockname()[1]}/v1")  # waits until it is up
                yield url
            finally:
                server.kill()


def calls(url: str) -> list[tuple[float, float]]:
    """When each call since the last look came and was answered, by `time.monotonic`."""
    return json.load(build_opener(ProxyHandler({})).open(f"{url}/calls"))


def serve(listener: socket.socket, latency: float) -> None:
    from aiohttp import web

    seen: list[tuple[float, float]] = []

    async def complete(incoming: web.Request) -> web.Response:
        arrived, message = time.monotonic(), {"role": "assistant", "content": REPLY}
        if tools := (await incoming.json()).get("tools"):  # pydantic-ai asks for its output through a tool
            call = {
                "id": "c1",
                "type": "function",
                "function": {"name": tools[0]["function"]["name"], "arguments": REPLY},
            }
            message |= {"content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tools else "stop"}
        usage = {"prompt_tokens": 250, "completion_tokens": 20, "total_tokens": 270}
        await asyncio.sleep(latency)
        seen.append((arrived, time.monotonic()))
        envelope = {"id": "r1", "object": "chat.completion", "created": 1, "model": "mock"}
        return web.json_response(envelope | {"choices": [choice], "usage": usage})

    async def report(_: web.Request) -> web.Response:
        await asyncio.sleep(2 * latency)  # a client that was killed leaves calls in flight
        response = web.json_response(seen)
        seen.clear()
        return response

    app = web.Application(client_max_size=2**28)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/calls", report)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=4096)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2]))
