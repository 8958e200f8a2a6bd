import pytest

from metaflow_sandbox.language import runtime


@pytest.fixture(autouse=True)
def no_host(monkeypatch):
    """A call that slips out of its test's runtime must fail, not start a real run."""
    monkeypatch.setattr(runtime, "HOST", None)
