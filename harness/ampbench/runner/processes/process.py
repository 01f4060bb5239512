"""One worker process, and its commands, which have a time limit and are typed by its own functions."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from ampbench.decoding import decode
from ampbench.messages.outcome import Outcome
from ampbench.runner.processes.logs import last_words
from ampbench.runner.processes.supervision import TICK_SECONDS as TICK_SECONDS
from ampbench.runner.processes.supervision import Start, Supervised, kill_all, readable

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")
EXIT_SECONDS = 3.0
MORE_TIME = "If it is only slow, raise --timeout."


@dataclass(frozen=True)
class Command(Generic[Reply]):
    message: dict[str, Any]  # as it is sent
    reply_type: type[Reply]

    def decoded(self, reply: object) -> Reply:
        return None if reply is None else decode(reply, self.reply_type)  # type: ignore[return-value]


def command(
    function: Callable[Concatenate[Any, Arguments], Reply], *_: Arguments.args, **arguments: Arguments.kwargs
) -> Command[Reply]:
    """`function` is one that `worker.session` describes. Its arguments must be given by name."""
    plain = {name: asdict(value) if is_dataclass(value) else value for name, value in arguments.items()}  # type: ignore[arg-type]
    message = {"name": f"{function.__module__}:{function.__qualname__}", "arguments": plain}
    return Command(message, get_type_hints(function)["return"])


class WorkerFailure(Exception):
    def __init__(self, status: str, reason: str, **details: Any) -> None:
        super().__init__(reason)
        self.outcome = Outcome(status, reason, **details)


class WorkerProcess(Supervised):
    def __init__(self, start: Start, log: Path) -> None:
        self._oom_kills = _oom_kills()
        command_reader, command_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        self._commands = os.fdopen(command_writer, "wb", buffering=0)
        self.replies = os.fdopen(reply_reader, "rb", buffering=0)
        try:
            super().__init__(start, log, (command_reader, reply_writer))
        except OSError as error:
            raise WorkerFailure("failed", f"The worker could not be started: {error}.") from None
        for pipe in (self._commands, self.replies):
            self._cleanup.enter_context(pipe)

    def send(self, message: dict[str, Any]) -> None:
        with suppress(BrokenPipeError):  # `receive` says how it ended
            self._commands.write(json.dumps(message).encode() + b"\n")

    def ask(self, asked: Command[Reply], stage: str, limit: float, tick: Callable[[], None]) -> Reply:
        self.send(asked.message)
        return asked.decoded(self.receive(stage, limit, tick))

    def receive(self, stage: str, limit: float, tick: Callable[[], None]) -> object:
        """Sleeps until the reply comes, calling `tick` a few times a second."""

        def waiting() -> None:
            if self.ended:  # its children may hold the pipe open
                raise self._ending(stage)
            tick()

        received = b""
        while not received.endswith(b"\n"):
            if not readable(self.replies, limit, waiting):
                self.write_stack()
                time.sleep(TICK_SECONDS)
                self.log.settle()
                raise WorkerFailure("timeout", f"The worker was still {stage} after {limit:g} s. {MORE_TIME}")
            if not (chunk := self.replies.read(2**16)):
                raise self._ending(stage)
            received += chunk
        reply = json.loads(received)
        if "failure" in reply:
            self.log.settle()
            raise WorkerFailure(**reply["failure"])
        return reply["result"]

    def dismiss(self) -> None:
        """Lets the worker run its own clean-up, and then ends whatever is left of it."""
        if not self._commands.closed:
            known = self.descendants()
            self._commands.close()
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(EXIT_SECONDS)
            kill_all(known)
            self.kill()

    def write_stack(self) -> None:
        """Has the worker write where it stands to its log."""
        self.child.send_signal(signal.SIGUSR1)

    def _ending(self, stage: str) -> WorkerFailure:
        try:
            code = self.child.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return WorkerFailure("failed", f"The worker closed its pipe while {stage}.")
        self.log.settle()
        if code >= 0:
            reason = f"The worker exited with status {code} while {stage}.{last_words(self.log.path)}"
            return WorkerFailure("failed", reason)
        if -code == signal.SIGKILL and _oom_kills() > self._oom_kills:
            reason = f"Out of memory; try a smaller --batch-size. The system killed the worker while {stage}."
            return WorkerFailure("oom", reason)
        reason = f"The worker was ended by {signal_name(-code)} ({signal.strsignal(-code)}) while {stage}."
        return WorkerFailure("failed", reason, signal=signal_name(-code))


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _oom_kills() -> int:
    """Counts the processes that Linux has ended for want of memory."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0
