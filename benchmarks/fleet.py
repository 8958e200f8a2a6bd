"""Workers on a real Temporal and PostgreSQL, against a loopback model that takes 1 s: python -m benchmarks.fleet"""

import asyncio
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import metaflow
from benchmarks import loopback
from benchmarks.measuring import METAFLOW, verdict
from tests.servers import Postgres, Temporal

CALLS = 'return len(await parallel([agent(f"item {n}") for n in range(inputs["n"])]))'
SHARDED = 'return sum(await parallel([workflow("shard", {"n": 48, "shard": n}) for n in range(12)]))'


@contextmanager
def workers(count: int, address: str, concurrency: int) -> Iterator[list[subprocess.Popen]]:
    os.environ["TEMPORAL_TASK_QUEUE"] = uuid.uuid4().hex
    command = [*METAFLOW, "worker", "--temporal", address, "--concurrency", str(concurrency), "-m", "openai/mock"]
    with tempfile.NamedTemporaryFile("a+") as log:
        started = [subprocess.Popen(command, stderr=log) for _ in range(count)]
        try:
            while log.seek(0) or log.read().count("Worker ready") < count:
                time.sleep(0.2)
            time.sleep(1)  # until they poll
            yield started
        finally:
            for worker in started:
                worker.kill()
                worker.wait()


async def many_runs(address: str, count: int = 200) -> None:
    with workers(3, address, 64), metaflow.History() as history:
        began = time.monotonic()
        for _ in range(count):
            await metaflow.execute(CALLS, inputs={"n": 5}, temporal=address, detach=True)
        while {run["status"] for run in history.runs(count)} & {"queued", "running"}:
            await asyncio.sleep(0.5)
        done = sum(history.outcome(run["run"]).result == 5 for run in history.runs(count))
        verdict(
            f"Runs of 5 calls finished on 3 workers, in {time.monotonic() - began:.0f} s", done, count, at_least=True
        )


async def sharded(address: str) -> None:
    seconds = []
    for count in (1, 3):
        with workers(count, address, 8):
            began = time.monotonic()
            assert (await metaflow.execute(SHARDED, temporal=address)).result == 12 * 48
            seconds.append(time.monotonic() - began)
    what = f"12 shards of 48 calls, 8 at once on each worker: 1 worker ({seconds[0]:.0f} s) / 3 ({seconds[1]:.0f} s)"
    verdict(what, seconds[0] / seconds[1], 2.5, at_least=True)


async def takeover(address: str, url: str) -> None:
    loopback.calls(url)
    with workers(1, address, 8) as (victim,), metaflow.History() as history:
        queue = os.environ["TEMPORAL_TASK_QUEUE"]
        run = (await metaflow.execute(CALLS, inputs={"n": 40}, temporal=address, detach=True)).run
        while history.outcome(run).usage.calls < 16:
            await asyncio.sleep(0.1)
        command = [*METAFLOW, "worker", "--temporal", address, "--task-queue", queue]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as heir:
            victim.kill()
            killed, outcome = time.monotonic(), await metaflow.resume(run)
            seconds = time.monotonic() - killed
            heir.kill()
    assert outcome.result == 40
    verdict("Seconds from a worker's kill to the end of its run", seconds, 30)
    verdict("Calls paid for again", outcome.usage.calls - 40, 8)


async def main() -> None:
    with Postgres() as postgres, Temporal() as temporal, loopback.model(1.0) as url:
        os.environ |= {"METAFLOW_STORE": postgres.new_database(), "OPENAI_BASE_URL": url}
        metaflow.save_workflow("shard", CALLS)
        await takeover(temporal.address, url)
        await sharded(temporal.address)
        await many_runs(temporal.address)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        asyncio.run(main())
