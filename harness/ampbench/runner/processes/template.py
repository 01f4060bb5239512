"""A process that has imported a framework and done nothing else. Workers forked from it start at once."""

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

from ampbench.runner.processes.guardian import Guardian
from ampbench.runner.processes.logs import Log
from ampbench.runner.processes.process import readable

ANSWER_SECONDS = 30.0
POLL_SECONDS = 0.002


class Forker:
    """The harness's end of a template's channel."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        channel.settimeout(ANSWER_SECONDS)

    def becomes_ready(self, limit: float, tick: Callable[[], None]) -> bool:
        """If not, a worker that is started afresh will meet the same fault and report it."""
        return readable(self._channel, limit, tick) and self._channel.recv(256) == b"true"

    def fork(self, group: int, descriptors: Sequence[int]) -> "Forked":
        """Group 0 gives the worker one of its own."""
        return Forked(self, self.ask("fork", group, descriptors))

    def ask(self, request: str, number: int, descriptors: Sequence[int] = ()) -> Any:
        """Raises OSError if the template is gone."""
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


class Template(Forker):
    def __init__(self, command: Sequence[str], adapter: str, variables: Mapping[str, str], log: Path) -> None:
        self._guardian = Guardian()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__(ours)
        self._process: subprocess.Popen[bytes] | None = None
        self._log = Log(log)
        with theirs, suppress(OSError):
            self._process = subprocess.Popen(
                [*command, "template", adapter, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log.descriptor,
                stderr=self._log.descriptor,
                env=variables,
                pass_fds=[theirs.fileno()],
                process_group=self._guardian.group,
            )

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def close(self) -> None:
        super().close()
        self._guardian.close()
        if self._process:
            self._process.wait()
        self._log.close()


class Forked:
    """Behaves as Popen does, for a child that only the template can reap.

    Its end is polled for, since conda-forge's Pythons and gVisor have no descriptors for processes.
    """

    def __init__(self, template: Forker, pid: int) -> None:
        self.pid, self._template = pid, template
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
                self._code = int(self._template.ask("reap", self.pid))
        return self._code

    def send_signal(self, number: int) -> None:
        if self._code is None:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _has_ended(self) -> bool:
        try:
            if not self._process.is_running():
                return True
            # The main thread may be a zombie while others still hold the device.
            return self._process.status() == psutil.STATUS_ZOMBIE and self._process.num_threads() <= 1
        except psutil.NoSuchProcess:
            return True
