"""Snippets of ordinary Python, all model-written, print and give here what they do in CPython."""

import sys
from pathlib import Path

import pytest

from tests.sandbox.helper import in_sandbox, snippets
from tests.sandbox.reference import in_cpython

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent
FILES = [HERE.parent / "cases" / "idioms.txt", *sorted((HERE / "snippets").glob("*.txt"))]
CASES = {f"{path.stem}: {title}": source for path in FILES for title, source in snippets(path).items()}
EXCEPT_STAR = CASES.pop("idioms: except*")


@pytest.fixture(scope="module")
def expected():
    return dict(zip(CASES, in_cpython(list(CASES.values())), strict=True))


@pytest.mark.parametrize("title", CASES)
async def test_same_as_cpython(box, expected, title):
    found, error = await in_sandbox(box, CASES[title])
    assert found == expected[title], error
    too_new = "PEP 695" in title and sys.version_info < (3, 12)
    assert bool(error) == (too_new or "fails" in title), f"two runs that fail alike show little: {error}"


async def test_except_star_is_refused_with_an_alternative(box):
    found, error = await in_sandbox(box, EXCEPT_STAR)
    assert found["end"] == ["Refused", 3]
    assert "except ExceptionGroup" in error.message
