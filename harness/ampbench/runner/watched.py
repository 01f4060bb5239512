"""Runs a user's own command once, timing it and sampling it from outside."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial

from ampbench.collectors.process import descendants
from ampbench.collectors.sampler import Sampler
from ampbench.plan.cell import Cell
from ampbench.runner import diagnosis
from ampbench.runner.guardian import Guardian
from ampbench.runner.participant import Round
from ampbench.runner.process import MORE_TIME, TICK_SECONDS, kill_all, last_words, log_tail, signal_name
from ampbench.store.records import Record
from ampbench.text import anonymous

SHELL_SIGNAL_BASE = 128  # a shell exits with this plus the signal that ended its command


def watch_command(current: Round, cell: Cell, command: str) -> None:
    plan, write = current.launcher.plan, partial(current.writer.write, cell)
    device, log_name = plan.devices[cell.device], current.writer.log_name(cell)
    log, variables = current.writer.folder / log_name, plan.study_options["variables"]
    current.progress.doing(f"{cell.precision} is running")
    with closing(Guardian()) as guardian, log.open("ab") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | variables,
            process_group=guardian.group,
        )
        try:
            ending = _Ending(process.pid)
            with (
                closing(Sampler(process.pid, device, write)) as sampler,
                sampler.window(closing_sample=False),
            ):
                ended_at = ending.wait(plan.timeout, sampler, current.progress.tick)
        finally:
            kill_all(descendants(process.pid))
            os.kill(process.pid, signal.SIGKILL)  # not Popen's, which would reap it and lose its CPU time
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
    record: Record = {
        "status": "ok",
        "log": log_name,
        "schedule": "alone",
        "variables": variables,
        "settings": {},
    }
    if ended_at is None:
        reason = f"The command was still running after {plan.timeout:g} s. {MORE_TIME}"
        record |= {"status": "timeout", "reason": reason}
    elif code := process.returncode:
        how = (
            f"exited with status {code}" if code > 0 else f"was ended by a signal ({signal.strsignal(-code)})"
        )
        record |= {"status": "failed", "reason": anonymous(f"The command {how}.{last_words(log)}")}
        if code < 0 or code > SHELL_SIGNAL_BASE:
            record["signal"] = signal_name(-code if code < 0 else code - SHELL_SIGNAL_BASE)
        if finding := diagnosis.explain_command_failure(log_tail(log)):
            record["finding"] = asdict(finding)
    else:
        record["cpu_seconds"] = usage.ru_utime + usage.ru_stime
        seconds = ended_at - started
        write("block", {"steps": 1, "samples": 1, "seconds": seconds, "finite": True, "skipped_steps": 0})
    write("worker", record)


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
