import os
from pathlib import Path

import pytest

from metaflow.models import ModelCatalog
from metaflow.models.embedded.engine import stop_engines
from metaflow.settings.definitions import Settings
from tests.models.helpers import ModelProbe


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the model in ./tiny as a new process would find it."""
    pytest.importorskip("mistralrs", reason="needs the `local` extra")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("fake_engine")), prepend=os.pathsep)
    monkeypatch.setenv("METAFLOW_CACHE_DIR", str(tmp_path / "cache"))
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text("{}")

    def started(model="local/./tiny", **settings):
        stop_engines()
        notes = []
        models = ModelCatalog(
            Settings(model=model, **settings), lambda text, progress=None: progress or notes.append(text)
        )
        return ModelProbe(models.get("big"), notes)

    yield started
    stop_engines()
