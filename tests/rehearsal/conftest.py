import pytest

from tests.rehearsal.helper import Rehearser


@pytest.fixture(scope="module")
def check():
    rehearser = Rehearser()
    yield rehearser
    rehearser.close()
