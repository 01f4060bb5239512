"""The commands that make an experiment: for `explain`, for `doctor`, and on the links between devices."""

import traceback
from collections import Counter

from ampbench.errors import Unsupported
from ampbench.messages.experiments import Experiment
from ampbench.protocols.auditable import Held
from ampbench.protocols.ranks import Copying
from ampbench.worker.audit.commands import Audit
from ampbench.worker.diagnosis.protocols import Eager
from ampbench.worker.experiments import kernels
from ampbench.worker.experiments.kernels import copy_rates
from ampbench.worker.experiments.steps import StepExperiments
from ampbench.worker.failure import describe_failure
from ampbench.worker.scripts.experiments import ScriptExperiments
from ampbench.worker.scripts.timing import TimedScript
from ampbench.worker.session import Session
from ampbench.worker.timed_model import TimedModel


def try_operations(session: Session) -> dict[str, float]:
    return kernels.try_operations(session.adapter.operator_tools())


def time_copies(session: Session, source: int | None, target: int | None, size: int) -> list[float]:
    if not isinstance(session.adapter, Copying):
        raise Unsupported("This framework's adapter cannot time copies.")
    return copy_rates(session.adapter.copier(source, target, size), size)


def experiment(session: Session, which: str, seconds: float) -> Experiment:
    """An experiment that cannot be made says why, and costs nothing else."""
    try:
        return _make(session, which, seconds)
    except Exception as error:
        traceback.print_exc()
        failure = describe_failure(error, session.adapter_type)
        return Experiment(failure="Out of memory." if failure.status == "oom" else failure.reason)


def _make(session: Session, which: str, seconds: float) -> Experiment:
    tools = session.adapter.operator_tools()
    if which == "peaks":
        return kernels.peak_rates(tools, seconds)
    if session.main_thread_job:  # a script
        return ScriptExperiments(session.held(TimedScript), tools).make(which, seconds)
    if which == "padding":
        return Experiment(misaligned=kernels.time_padding(tools, session.held(Audit).arithmetic.misaligned))
    if which == "casts":
        task = session.held(Audit).auditable
        cast = task.costliest_cast(task.next_batch()) if isinstance(task, Eager) else None
        return Experiment(costly_cast=cast)
    if which == "memory":
        task = session.held(Audit).auditable
        return Experiment(memory_split=_split_memory(task.held(task.next_batch())))
    # Each goes on from the one before, so the first of these objects serves them all.
    session.hold(StepExperiments(session.held(TimedModel).stepper, tools, session.builder))
    made: Experiment = getattr(session.held(StepExperiments), which)(seconds)
    return made


def _split_memory(held: Held) -> dict[str, int]:
    """A kept tensor with a weight's shape is taken for that weight or its cast copy, once a weight."""
    unclaimed = Counter(tuple(sorted(weight.shape)) for weight in held.weights)
    activations = casts = 0
    for tensor in held.kept:
        shape = tuple(sorted(tensor.shape))  # a weight may be kept transposed
        if tensor.itemsize > 1 and unclaimed[shape]:  # one byte is a mask
            unclaimed[shape] -= 1
            casts += tensor.nbytes if tensor.itemsize < 4 else 0
        else:
            activations += tensor.nbytes
    lasting = {"weights": held.weights, "gradients": held.trainable, "optimiser state": held.optimiser}
    split = {part: sum(tensor.nbytes for tensor in tensors) for part, tensors in lasting.items()}
    return split | {"activations": activations, "cast copies": casts}
