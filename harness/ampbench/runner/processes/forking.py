"""A fork server has imported a framework and done nothing else. Workers forked from it start at once."""

import json
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ampbench.runner.processes.supervision import Supervised, afresh, readable

ANSWER_SECONDS = 30.0
POLL_SECONDS = 0.002


class Forker:
    """The harness's end of a fork server's channel."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._is_ready: bool | None = None
        channel.settimeout(ANSWER_SECONDS)

    def becomes_ready(self, limit: float, tick: Callable[[], None]) -> bool:
        """Waits for its import. If that fails, a worker that starts afresh will report the fault."""
        if self._is_ready is None:
            self._is_ready = readable(self._channel, limit, tick) and self._channel.recv(256) == b"true"
        return self._is_ready

    def fork(self, group: int, descriptors: Sequence[int]) -> "Forked":
        """Group 0 gives the worker one of its own."""
        return Forked(self, self.ask("fork", group, descriptors))

    def ask(self, request: str, number: int, descriptors: Sequence[int] = ()) -> Any:
        """Raises OSError if the server is gone."""
        try:
            socket.send_fds(self._channel, [json.dumps([request, number]).encode()], descriptors)
            if answer := self._channel.recv(256):
                return json.loads(answer)
            raise OSError("the process that workers are forked from has ended")
        except BaseException:
            self._channel.close()  # a late answer would be taken for the next one
            raise

    def close(self) -> None:
        self._channel.close()


class ForkServer(Forker):
    def __init__(self, program: Sequence[str], adapter: str, variables: Mapping[str, str], log: Path) -> None:
        """Starts it on importing the adapter, and does not wait for that."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__(ours)
        self._process = Supervised(
            afresh([*program, "fork-server", adapter], variables), log, [theirs.detach()]
        )

    @property
    def is_lost(self) -> bool:
        """Whether it worked and has ended, so that another is worth starting."""
        return bool(self._is_ready) and self._process.ended

    def close(self) -> None:
        super().close()
        self._process.kill_group()


class Forked:
    """Behaves as Popen does, for a child that only its fork server can reap.

    Its end is polled for, since conda-forge's Pythons and gVisor have no descriptors for processes.
    """

    def __init__(self, server: Forker, pid: int) -> None:
        self.pid, self._server = pid, server
        self._code: int | None = None
        try:
            self._process = psutil.Process(pid)  # which never signals a later holder of the same id
        except psutil.NoSuchProcess:
            raise ProcessLookupError("the worker ended as soon as it was forked") from None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self._code is None:
            started = time.monotonic()
            while not self._has_ended():
                if timeout is not None and time.monotonic() - started >= timeout:
                    raise subprocess.TimeoutExpired("worker", timeout)
                time.sleep(POLL_SECONDS)
            self._code = -signal.SIGKILL
            with suppress(OSError):
                self._code = int(self._server.ask("reap", self.pid))
        return self._code

    def send_signal(self, number: int) -> None:
        if self._code is None:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(number)

    def _has_ended(self) -> bool:
        try:
            if not self._process.is_running():
                return True
            # The main thread may be a zombie while others still hold the device.
            return self._process.status() == psutil.STATUS_ZOMBIE and self._process.num_threads() <= 1
        except psutil.NoSuchProcess:
            return True
