import asyncio

import metaflow
from tests.architect.helper import Worker


def run(name, rule=lambda ask: None, status="succeeded", settings=None, **inputs):
    """The result of a built-in workflow whose agents follow `rule`, and the model that played them."""
    worker = Worker(rule)
    outcome = asyncio.run(metaflow.execute(name, inputs=inputs, model=worker, **settings or {}))
    assert outcome.status == status, outcome.error or outcome.failures
    return outcome.result, worker


def opinion(verdict):
    return {"reason": "Because.", "verdict": verdict}
