from contextlib import ExitStack

import pytest

from metaflow.settings import load_settings
from metaflow.tools import open_toolbox
from tests.models.server import Server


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


@pytest.fixture
def serve(monkeypatch):
    """Starts a scripted provider, and makes it the model of every run."""
    with ExitStack() as stack:

        def start(script):
            server = stack.enter_context(Server(script))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("METAFLOW_MODEL", "openai/worker")
            return server

        yield start
