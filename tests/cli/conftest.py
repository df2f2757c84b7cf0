import pytest

from tests.cli.support import scratch_registry


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """An empty working folder, so no config file is found, and a registry that a test may add to."""
    monkeypatch.chdir(tmp_path)
    with scratch_registry():
        yield
