"""Workers and watched commands, on a system that has no descriptors for processes."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import ampbench
from ampbench.runner.processes.forking import ForkServer
from ampbench.runner.processes.process import WorkerFailure, WorkerProcess
from support import eventually

# Its workers read a status to exit with.
SERVER = """
import os, sys
from ampbench.worker.forking import serve_forks
if pipes := serve_forks(int(sys.argv[-1])):
    os._exit(int(os.read(pipes[0], 1) or 0))
"""


@pytest.fixture(autouse=True)
def as_under_gvisor(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(os, "pidfd_open", refuse, raising=False)
    monkeypatch.setattr(signal, "pidfd_send_signal", refuse, raising=False)


@pytest.fixture
def server():
    with closing(ForkServer([sys.executable, "-c", SERVER], "", os.environ, Path("log"))) as started:
        assert started.becomes_ready(60, lambda: None)
        yield started


def test_a_forked_worker_is_awaited_and_gives_its_status(server):
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "wb", buffering=0) as commands:
        worker = server.fork(0, [reader, 1, 2])
        assert worker.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(0.02)
        commands.write(b"7")
        assert worker.wait(60) == 7


def test_a_forked_worker_takes_signals(server):
    worker = WorkerProcess(server.fork, Path("log"))
    worker.write_stack()  # which this one has no handler for
    with pytest.raises(WorkerFailure, match="SIGUSR1"):
        worker.receive("waiting", 60, lambda: None)
    worker.kill()


def test_a_worker_that_outlives_its_server_can_be_ended(server):
    worker = WorkerProcess(server.fork, Path("log"))
    server.close()
    assert not worker.ended
    worker.kill()
    eventually(lambda: worker.ended)


def test_a_command_is_watched():
    assert list(ampbench.watch("true", rounds=1, out="run", quiet=True).summary["status"]) == ["ok"]
