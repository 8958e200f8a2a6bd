"""The benchmark must tell a script that has the steps asked for from one that merely runs."""

import json

import pytest

from benchmarks.architect import GOALS, measure
from metaflow.testing import ScriptedModel
from tests.architect.helper import Worker
from tests.harness import fenced

pytestmark = pytest.mark.anyio

DEBATE = next(case for case in json.loads(GOALS.read_text(encoding="utf-8"))["goals"] if case["id"] == "debate")
RIGHT = "sides = await parallel([agent('For.'), agent('Against.')])\nreturn await agent('Judge.', context={'s': sides})"


@pytest.mark.parametrize(
    ("scripts", "ending", "misses"),
    [
        ([RIGHT], "first time", []),
        (["return nonsense", RIGHT], "after repair", []),
        (["return [await agent(task) for task in 'abc']"], "first time", ["at_once", "result"]),
        (["return ''.join(await parallel(agent(task) for task in 'ab'))"], "first time", ["agents", "in_turn"]),
        (["return nonsense"] * 4, "fallback", []),
    ],
)
async def test_a_run_is_judged_by_what_it_did(scripts, ending, misses, tmp_path):
    worker = Worker(lambda ask: ["For.", "Against."] if ask.schema else None)
    row = await measure(DEBATE, tmp_path, {"model": worker, "architect": ScriptedModel(map(fenced, scripts))})
    assert (row["ending"], row["misses"]) == (ending, misses)
