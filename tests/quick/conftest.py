"""These tests start no framework, in this process or another."""

import pytest

from ampbench.runner.processes import process


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    monkeypatch.setattr(process.WorkerProcess, "__init__", lambda *_: pytest.fail("A worker was started."))
