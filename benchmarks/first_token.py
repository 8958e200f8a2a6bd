"""How much later the first token comes through `Agent.stream()` than through the bare openai SDK.

python -m benchmarks.first_token [ROUNDS]

Both stream from one loopback server, in turns. Each `Agent.stream()` is a whole run with its journal. The bar is 20 ms.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import openai

from metaflow import Agent
from tests.models.server import Say, Server

BAR_MS = 20
WARM_UP = 3


async def delay(pieces):
    began, first = time.perf_counter(), None
    async for piece in pieces:
        if piece and first is None:
            first = time.perf_counter()
    return 1000 * (first - began)


async def bare(client):
    messages = [{"role": "user", "content": "hi"}]
    async for chunk in await client.chat.completions.create(model="any", messages=messages, stream=True):
        yield chunk.choices[0].delta.content


async def ours(agent):
    async for text in agent.stream("hi").text_stream:
        yield text


async def measure(url, rounds):
    agent = Agent("writer")
    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
        return [(await delay(bare(client)), await delay(ours(agent))) for _ in range(WARM_UP + rounds)]


def main(rounds="100"):
    # The pace keeps the server's thread, which shares this interpreter, out of the way of the first token.
    with Server(Say("one two", pace=0.005)) as server, tempfile.TemporaryDirectory() as folder:
        for name in [each for each in os.environ if each.startswith(("OPENAI_", "METAFLOW_"))]:
            del os.environ[name]
        own = {"METAFLOW_STORE": str(Path(folder, "runs.db")), "METAFLOW_CONFIG_DIR": folder}
        os.environ.update(server.env | own | {"METAFLOW_MODEL": "openai/any"})
        pairs = asyncio.run(measure(server.url, int(rounds)))
    added = [b - a for a, b in pairs[WARM_UP:]]
    print("| First token, ms | Median | 95th percentile |\n|---|---|---|")
    rows = zip(("openai SDK", "Agent.stream()", "Added"), (*zip(*pairs[WARM_UP:], strict=True), added), strict=True)
    for label, times in rows:
        print(f"| {label} | {statistics.median(times):.1f} | {statistics.quantiles(times, n=20)[-1]:.1f} |")
    print(f"\nThe process's first call, with its imports: {pairs[0][0]:.0f} ms bare, {pairs[0][1]:.0f} ms ours.")
    return statistics.median(added) >= BAR_MS


if __name__ == "__main__":
    if len(sys.argv) > 2 or not all(each.isdigit() and int(each) > 1 for each in sys.argv[1:]):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
