"""Turns an exception in a worker into a cell's status, reason and traceback."""

import traceback
from pathlib import Path

from ampbench.errors import TaskError, Unsupported, UsageError
from ampbench.messages.outcome import Outcome
from ampbench.protocols.framework import Adapter
from ampbench.worker.out_of_memory import library_may_have_run_out, library_ran_out

HARNESS = str(Path(__file__).parents[1]) + "/"
REASON_LENGTH = 400
PROBABLY_OUT_OF_MEMORY = (
    "Probably out of memory; try a smaller --batch-size. If a small batch fails too, cuDNN cannot run "
    "this operator here: see `ampbench doctor`."
)


def describe_failure(error: BaseException, adapter: type[Adapter] | None) -> Outcome:
    if isinstance(error, Unsupported):
        return Outcome("unsupported", str(error))
    if isinstance(error, (TaskError, UsageError)):
        return Outcome("failed", str(error))
    message = " ".join(str(error).split())
    if len(message) > REASON_LENGTH:
        message = message[:REASON_LENGTH] + "..."
    reason = f"{type(error).__name__}: {message}" if message else type(error).__name__
    if (
        isinstance(error, MemoryError)
        or library_ran_out(error)
        or (adapter and adapter.is_out_of_memory(error))
    ):
        return Outcome("oom", f"Out of memory; try a smaller --batch-size. {reason}")
    if library_may_have_run_out(error):
        return Outcome("oom", f"{PROBABLY_OUT_OF_MEMORY} {reason}")
    if isinstance(error, ModuleNotFoundError):
        reason += ". Install it for this cell's interpreter, or name one that has it with --python."
    return Outcome("failed", reason, _their_traceback(error))


def _their_traceback(error: BaseException) -> str:
    """Without the harness's own frames, which the log still has."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith((HARNESS, "<frozen"))]
    report.stack[:] = theirs
    return "".join(report.format())
