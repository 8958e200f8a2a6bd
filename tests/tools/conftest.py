import pytest

from metaflow.settings import load_settings
from metaflow.tools import open_toolbox


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The working folder, with room beside it for what lies outside every grant."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def toolbox(work):
    return lambda **options: open_toolbox(load_settings(**options))
