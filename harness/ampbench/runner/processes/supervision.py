"""Processes that write to a log, and cannot outlive the harness."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from ampbench.collectors.process import descendants
from ampbench.runner.processes.logs import Log

TICK_SECONDS = 0.2
# This shell leads a group. Its input closes however the harness ends, even by SIGKILL.
LEADER = "trap '' HUP INT TERM; while read group; do others=\"$others -$group\"; done; kill -KILL $others 0"


class ProcessGroup:
    """A group that is killed when the harness ends. Start children with `process_group=group.id`."""

    def __init__(self) -> None:
        self._shell = subprocess.Popen(["/bin/sh", "-c", LEADER], stdin=subprocess.PIPE, process_group=0)
        self.id = self._shell.pid
        self._adopted: list[int] = []

    def adopt(self, group: int) -> None:
        """Ends another group with this one, for a process that is in another session and cannot join."""
        assert self._shell.stdin
        self._adopted.append(group)
        os.write(self._shell.stdin.fileno(), f"{group}\n".encode())

    def close(self) -> None:
        """Ends every process in the group."""
        for group in (*self._adopted, self.id):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self._shell.communicate()


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: int, /) -> None: ...


# Starts a process in a group, given the descriptors that it is to have. The last is its log's.
Start = Callable[[int, Sequence[int]], Child]


def afresh(command: Sequence[str], variables: Mapping[str, str]) -> Start:
    """The numbers of the other descriptors become the command's last arguments."""

    def start(group: int, descriptors: Sequence[int]) -> Child:
        *pipes, log = descriptors
        return subprocess.Popen(
            [*command, *map(str, pipes)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=variables,
            pass_fds=pipes,
            process_group=group,
        )

    return start


class Supervised:
    """A process with a group and a log of its own."""

    def __init__(self, start: Start, log: Path, pipes: Sequence[int] = ()) -> None:
        """`pipes` are handed over: they are closed here, whether or not the process starts."""
        with ExitStack() as handed_over, ExitStack() as cleanup:
            for pipe in pipes:
                handed_over.callback(os.close, pipe)
            self.log = cleanup.enter_context(closing(Log(log)))
            group = cleanup.enter_context(closing(ProcessGroup()))
            self.child = start(group.id, (*pipes, self.log.descriptor))
            self._cleanup = cleanup.pop_all()
        self.pid = self.child.pid
        with suppress(ProcessLookupError):
            if os.getpgid(self.pid) == self.pid:
                group.adopt(self.pid)

    @property
    def ended(self) -> bool:
        return self.child.poll() is not None

    def descendants(self) -> list[psutil.Process]:
        return [] if self.ended else descendants(self.pid)

    def kill(self) -> None:
        """Ends its descendants too, since those that started a session of their own have left its group."""
        kill_all(self.descendants())
        self.kill_group()

    def kill_group(self) -> None:
        self.child.send_signal(signal.SIGKILL)
        self._cleanup.close()
        self.child.wait()


def readable(channel: Any, limit: float, tick: Callable[[], None]) -> bool:
    """Sleeps until the socket or pipe can be read, or the limit has passed. `tick` is called meanwhile."""
    deadline = time.monotonic() + limit
    while not select.select([channel], [], [], TICK_SECONDS)[0]:
        if time.monotonic() > deadline:
            return False
        tick()
    return True


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
