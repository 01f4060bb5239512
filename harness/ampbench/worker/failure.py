"""Turns an exception in a worker into a cell's status, reason and traceback."""

import re
import traceback
from pathlib import Path

from ampbench.errors import TaskError, Unsupported, UsageError
from ampbench.messages.outcome import Outcome
from ampbench.protocols.framework import Adapter
from ampbench.worker.data.arranging import OWN_STEP

CERTAIN = re.compile(r"CU(DNN|BLAS|FFT|SOLVER|SPARSE)_\w*ALLOC(ATION)?_FAILED|CUDA_ERROR_OUT_OF_MEMORY")
# No algorithm's workspace fitted. cuDNN says the same of a convolution that it has no algorithm for.
LIKELY = re.compile(r"(FIND|GET) was unable to find an engine|Unable to find a valid cuDNN algorithm")
HARNESS = str(Path(__file__).parents[1]) + "/"
REASON_LENGTH = 400
SEE_THE_LOG = "See its log."  # the harness puts the log's last lines in the place of this
# Attributes that the harness adds to a model's own exception.
ADVICE, RAISED = "ampbench_advice", "ampbench_raised"
# The frames that Python and the frameworks put between the user's own.
PLUMBING = re.compile(
    r"^<frozen|/importlib/|/runpy.py|__autograph_generated|/traceback_utils.py"
    r"| (_wrapped)?_call_impl |handle_torch_function"
)
PROBABLY_OUT_OF_MEMORY = (
    "Probably out of memory; try a smaller --batch-size. If a small batch fails too, cuDNN cannot run "
    "this operator here: see ampbench doctor."
)


def library_ran_out(error: BaseException) -> bool:
    return bool(CERTAIN.search(str(error)))


def library_may_have_run_out(error: BaseException) -> bool:
    return bool(LIKELY.search(str(error)))


def describe_failure(error: BaseException, adapter: type[Adapter] | None) -> Outcome:
    if isinstance(error, Unsupported):
        return Outcome("unsupported", str(error))
    if isinstance(error, (TaskError, UsageError)):
        return Outcome("failed", str(error))
    message = " ".join(_own_words(error).split())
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
        reason += ". Install it beside the framework, or name an interpreter that has it with --python."
    if advice := getattr(error, ADVICE, None):
        reason = f"{reason.rstrip('.')}. {advice}"
    return Outcome("failed", reason, _their_traceback(error), raised=getattr(error, RAISED, None))


def advise_on_misfit(error: Exception, condition: str) -> None:
    """Errors of these types mostly mean that a value has another form than the code expects."""
    if isinstance(error, (TypeError, AttributeError, IndexError, ValueError, AssertionError)):
        vars(error)[ADVICE] = f"{condition}, give {OWN_STEP}."


def _own_words(error: BaseException) -> str:
    """TensorFlow puts a traceback, with the harness's frames, in front of an error's message."""
    text = str(error)
    return text.rpartition(f"{type(error).__name__}: ")[2] if text.startswith("in user code:") else text


def _their_traceback(error: BaseException) -> str:
    """Without the harness's own frames, which the log still has."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(HARNESS)]
    report.stack[:] = [
        frame for frame in theirs if not PLUMBING.search(f"{frame.filename} {frame.name} {frame.line}")
    ]
    return "".join(report.format()).replace(str(error), _own_words(error))
