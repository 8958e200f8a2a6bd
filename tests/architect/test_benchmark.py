"""The benchmark must tell a script that has the steps asked for from one that merely runs."""

import json

import pytest

from benchmarks.answers import text_misses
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


@pytest.mark.parametrize(
    ("text", "misses"),
    [
        ("Tea is the better choice for the evening.", []),
        ("El té es mejor para la noche, y es barato.", ["language", "parts"]),
        ("Tea is better. It is calm. It is cheap.", ["sentences"]),
        ("Tea is better when you want to calm down at night.", ["no copy"]),
        ('<data name="a">Tea is better</data>', ["no markup"]),
    ],
)
def test_an_answer_is_judged_by_its_language_length_parts_and_words(text, misses):
    checks = {"language": "en", "sentences": [1, 2], "parts": ["better"]}
    assert text_misses(checks, text, ["Tea is better when you want to calm down at night."]) == misses
