"""One worker process, with a time limit on every command and no way to outlive the harness."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from ampbench.collectors.process import descendants
from ampbench.messages.outcome import Outcome
from ampbench.runner.processes.commands import Command, Reply
from ampbench.runner.processes.guardian import Guardian
from ampbench.runner.processes.logs import Log, last_words

TICK_SECONDS = 0.2
EXIT_SECONDS = 3.0
MORE_TIME = "If it is only slow, raise --timeout."


class WorkerFailure(Exception):
    def __init__(self, status: str, reason: str, **details: Any) -> None:
        super().__init__(reason)
        self.outcome = Outcome(status, reason, **details)


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: int, /) -> None: ...

    def kill(self) -> None: ...


# Starts a worker in a process group, given its command pipe, its reply pipe and its log.
Start = Callable[[int, Sequence[int]], Child]


def afresh(command: Sequence[str], variables: Mapping[str, str]) -> Start:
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


class WorkerProcess:
    def __init__(self, start: Start, log: Path) -> None:
        self._oom_kills = _oom_kills()
        self._guardian = Guardian()
        self._log = Log(log)
        command_reader, command_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        self._commands = os.fdopen(command_writer, "wb", buffering=0)
        self._replies = os.fdopen(reply_reader, "rb", buffering=0)
        try:
            self._process = start(self._guardian.group, (command_reader, reply_writer, self._log.descriptor))
        except BaseException:
            self._release()
            raise
        finally:
            os.close(command_reader)
            os.close(reply_writer)
        self.pid = self._process.pid
        with suppress(ProcessLookupError):
            if os.getpgid(self.pid) == self.pid:
                self._guardian.adopt(self.pid)

    def fileno(self) -> int:
        """Readable once a reply is coming."""
        return self._replies.fileno()

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, message: dict[str, Any]) -> None:
        with suppress(BrokenPipeError):  # `receive` says how it ended
            self._commands.write(json.dumps(message).encode() + b"\n")

    def ask(self, asked: Command[Reply], stage: str, limit: float, tick: Callable[[], None]) -> Reply:
        self.send(asked.message)
        return asked.decoded(self.receive(stage, limit, tick))

    def receive(self, stage: str, limit: float, tick: Callable[[], None]) -> object:
        """Sleeps until the reply comes, calling `tick` a few times a second."""
        deadline = time.monotonic() + limit
        received = b""
        while not received.endswith(b"\n"):
            if select.select([self._replies], [], [], TICK_SECONDS)[0]:
                chunk = self._replies.read(2**16)
                if not chunk:
                    raise self._ended(stage)
                received += chunk
            elif self.ended:  # its children may hold the pipe open
                raise self._ended(stage)
            elif time.monotonic() > deadline:
                raise self._timed_out(stage, limit)
            else:
                tick()
        reply = json.loads(received)
        if "failure" in reply:
            self._log.settle()
            raise WorkerFailure(**reply["failure"])
        return reply["result"]

    def dismiss(self) -> None:
        """Lets the worker run its own clean-up, and then ends whatever is left of it."""
        if not self._commands.closed:
            known = self._descendants()
            self._commands.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS)
            self.kill(known)

    def kill(self, known: Sequence[psutil.Process] = ()) -> None:
        # Descendants that started a session of their own are out of the guardian's reach.
        kill_all([*known, *self._descendants()])
        self._process.kill()
        self._release()
        self._process.wait()

    def _release(self) -> None:
        self._commands.close()
        self._replies.close()
        self._guardian.close()
        self._log.close()

    def _descendants(self) -> list[psutil.Process]:
        return [] if self.ended else descendants(self.pid)

    def write_stack(self) -> None:
        """To its log."""
        self._process.send_signal(signal.SIGUSR1)

    def _timed_out(self, stage: str, limit: float) -> WorkerFailure:
        self.write_stack()
        time.sleep(TICK_SECONDS)
        self._log.settle()
        return WorkerFailure("timeout", f"The worker was still {stage} after {limit:g} s. {MORE_TIME}")

    def _ended(self, stage: str) -> WorkerFailure:
        try:
            code = self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return WorkerFailure("failed", f"The worker closed its pipe while {stage}.")
        self._log.settle()
        if code >= 0:
            return WorkerFailure(
                "failed", f"The worker exited with status {code} while {stage}.{last_words(self._log.path)}"
            )
        if -code == signal.SIGKILL and _oom_kills() > self._oom_kills:
            return WorkerFailure(
                "oom",
                f"Out of memory; try a smaller --batch-size. The system killed the worker while {stage}.",
            )
        name = signal_name(-code)
        return WorkerFailure(
            "failed",
            f"The worker was ended by {name} ({signal.strsignal(-code)}) while {stage}.",
            signal=name,
        )


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def readable(channel: socket.socket, limit: float, tick: Callable[[], None]) -> bool:
    """Whether it becomes so within the limit. `tick` is called meanwhile."""
    deadline = time.monotonic() + limit
    while not select.select([channel], [], [], TICK_SECONDS)[0]:
        if time.monotonic() > deadline:
            return False
        tick()
    return True


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _oom_kills() -> int:
    """How many processes Linux has ended for want of memory."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0
