import os

import pytest

from tests import real_server, servers

# The embedded engine's threads spin while they wait for each other, so beside another test two are far slower than one.
for _name in ("CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ.setdefault(_name, "1")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's keys, settings or store."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(
            ("METAFLOW_", "OPENAI_", "AZURE_", "OTEL_", "TEMPORAL_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("METAFLOW_STORE", str(tmp_path / "store" / "runs.db"))
    monkeypatch.setenv("METAFLOW_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    """A scripted model on loopback, which every run of the test uses. Set its `script`."""
    from tests.models.server import Server

    with Server() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("METAFLOW_MODEL", "openai/worker")
        monkeypatch.setenv("METAFLOW_ARCHITECT", "openai/architect")
        yield running


@pytest.fixture(scope="session")
def postgres():
    real_server.require(servers.postgres_missing())
    with servers.Postgres() as running:
        yield running


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The long groups start first, so that no worker is left with one at the end."""
    for item in items:
        if item.get_closest_marker("real_model"):
            item.add_marker(pytest.mark.xdist_group("real_model"))
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
