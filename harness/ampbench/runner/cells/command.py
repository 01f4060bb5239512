"""Runs a cell as a process that owns its own loop, timing it and sampling it from outside."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from ampbench.collectors.process import descendants
from ampbench.collectors.sampler import Sampler
from ampbench.masking import revealed
from ampbench.messages.outcome import Outcome
from ampbench.messages.timing import Block
from ampbench.plan.cell import Cell
from ampbench.runner import diagnosis
from ampbench.runner.cells.base import CellRunner, Phase, Round
from ampbench.runner.processes.logs import Log, last_words, log_tail
from ampbench.runner.processes.process import MORE_TIME, signal_name
from ampbench.runner.processes.supervision import TICK_SECONDS, ProcessGroup, kill_all
from ampbench.text import anonymous

SHELL_SIGNAL_BASE = 128  # a shell exits with this plus the signal that ended its command


class CommandRunner(CellRunner):
    """The shell command's whole life is one block."""

    def __init__(self, cell: Cell, current: Round, command: str, variables: Mapping[str, str]) -> None:
        super().__init__(cell, current)
        self._command, self._variables = command, dict(variables)
        self._log = current.writer.folder / current.writer.log_name(cell)
        self.note({"variables": self._variables, "settings": {}})

    def measure(self, phase: Phase, seconds: float) -> None:
        self.round.progress.doing(f"{self.cell.label} is running")
        lifetime = self._run()
        if self.running:
            self.write("block", Block(steps=1, samples=1, seconds=lifetime))

    def _run(self) -> float:
        """Gives its seconds."""
        with closing(Log(self._log)) as log, closing(ProcessGroup()) as group:
            started = time.perf_counter()
            process = subprocess.Popen(
                revealed(self._command),
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=log.descriptor,
                stderr=log.descriptor,
                env=os.environ | self._variables,
                process_group=group.id,
            )
            try:
                ending, device = _Ending(process.pid), self.plan.devices[self.cell.device]
                with (
                    closing(Sampler(process.pid, device, self.write)) as sampler,
                    sampler.window(closing_sample=False),
                ):
                    ended_at = ending.wait(self.plan.timeout, sampler, self.round.progress.tick)
            finally:
                kill_all(descendants(process.pid))
                os.kill(process.pid, signal.SIGKILL)  # not Popen's, which would reap it and lose its CPU time
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
        if ended_at is None:
            reason = f"The command was still running after {self.plan.timeout:g} s. {MORE_TIME}"
            self.outcome = Outcome("timeout", reason, log=self.outcome.log)
        elif process.returncode:
            self.outcome = self._failure(process.returncode)
        else:
            self.note({"cpu_seconds": usage.ru_utime + usage.ru_stime})
        return (ended_at or started) - started

    def _failure(self, code: int) -> Outcome:
        how = (
            f"exited with status {code}" if code > 0 else f"was ended by a signal ({signal.strsignal(-code)})"
        )
        number = -code if code < 0 else code - SHELL_SIGNAL_BASE
        return Outcome(
            "failed",
            anonymous(f"The command {how}.{last_words(self._log)}"),
            signal=signal_name(number) if number > 0 else None,
            log=self.outcome.log,
            finding=diagnosis.explain_command_failure(log_tail(self._log)),
        )


class _Ending:
    """Notes the moment that a child ends, in a thread, so that a slow sample adds nothing to its time."""

    def __init__(self, pid: int) -> None:
        self._moment: float | None = None
        self._noted = threading.Event()
        threading.Thread(target=self._note, args=(pid,), daemon=True).start()

    def wait(self, limit: float, sampler: Sampler, tick: Callable[[], None]) -> float | None:
        """The moment by `perf_counter`, or None if the child outlasts the limit."""
        deadline = time.monotonic() + limit
        while not self._noted.wait(TICK_SECONDS):
            if time.monotonic() > deadline:
                return None
            sampler.sample()
            tick()
        return self._moment

    def _note(self, pid: int) -> None:
        with suppress(ChildProcessError):  # it was killed and reaped first
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # leaves it to be reaped, with its CPU time
        self._moment = time.perf_counter()
        self._noted.set()
