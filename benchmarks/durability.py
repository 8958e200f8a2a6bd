"""100 random `kill -9`s of one run, and the replay of 10,000 answers: python -m benchmarks.durability"""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import metaflow
from benchmarks.measuring import METAFLOW, measure, verdict
from tests.models.server import Say, Server, prompt_of

KILLS, CONCURRENCY = 100, 16
JOB = 'replies = await parallel([agent(f"item {n}") for n in range(int(inputs["n"]))])\n'


def journaled() -> set[str]:
    with metaflow.History() as history:
        return {call["request"]["messages"][0]["content"] for call in history.calls("last")}


def kills(job: Path, size: int = 6000) -> None:
    choices, lost = random.Random(0), 0
    with Server(lambda body: Say(prompt_of(body).upper(), delay=choices.random() / 20)) as server:
        job.write_text(JOB + "return replies")
        options = ["-m", "openai/mock", "--max-calls", "100000", "--concurrency", str(CONCURRENCY)]
        command, kept = ["exec", job, "-i", f"n={size}", *options], set()
        for _ in range(KILLS):
            before = len(server.requests)
            with subprocess.Popen([*METAFLOW, *command], env=os.environ | server.env, stderr=subprocess.DEVNULL) as run:
                if kept and choices.random() < 0.2:
                    time.sleep(choices.random() * 0.7)  # while it starts or replays
                else:
                    server.wait_for(before + choices.randint(1, 60))
                    time.sleep(choices.random() / 50)
                run.kill()
            time.sleep(0.05)
            lost += len(kept & set(map(prompt_of, server.requests[before:]))) + len(kept - (now := journaled()))
            command, kept = ["resume", "last"], now
        outcome = json.loads(subprocess.check_output([*METAFLOW, *command, "--json"], stderr=subprocess.DEVNULL))
    assert outcome["result"] == [f"ITEM {n}" for n in range(size)]
    assert outcome["usage"]["calls"] >= len(server.requests), "a call that left was not counted"
    verdict(f"Journaled answers lost or paid for again in {KILLS} kills", lost, 0)
    verdict("Calls paid for again, per kill", (len(server.requests) - size) / KILLS, CONCURRENCY)


def replay(job: Path, size: int = 10_000) -> None:
    job.write_text(JOB + 'return await ask("Done?")')
    metaflow.blocking(metaflow.execute(job, inputs={"n": size}, mock=True, max_calls=size))
    verdict(f"Seconds for a command that replays {size:,} answers", measure([*METAFLOW, "approve", "last"]).seconds, 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METAFLOW_STORE"] = f"{folder}/runs.db"
        replay(Path(folder, "job.py"))
        kills(Path(folder, "job.py"))
