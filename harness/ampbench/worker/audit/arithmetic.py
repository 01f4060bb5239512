"""What arithmetic ran: operators' dtypes, a probe for TF32, and kernels on tensor cores."""

import re
import traceback
from collections import Counter
from dataclasses import replace
from typing import Protocol

import numpy as np

from ampbench.errors import TaskError
from ampbench.messages.audits import Arithmetic, LayerWork
from ampbench.messages.timing import BatchSeen
from ampbench.protocols.auditable import Array, AuditableTask, Batch, Trace
from ampbench.worker.diagnosis.protocols import Eager
from ampbench.worker.experiments.kernels import exact_product, misaligned, relative_error

# Fragments of NVIDIA's kernel names: instruction shapes, and the libraries built on them.
TENSOR_CORE = re.compile(
    r"[hsi]884|[hs]1688|16816|16832|i8816|[hgq]mma|imma|wmma|xmma|nvjet|tensorop|flash_(fwd|bwd)|fmha_cutlass._b?f16|_sdpa_"
)
# Plain fused multiply-adds, which share those libraries' prefixes. cuDNN's depthwise kernels name no
# tensor-core instruction in any format.
NOT_TENSOR_CORE = re.compile("ffma|simt|xmma_depthwise")
# What NVIDIA's profiler records of its own work.
PROFILER_OVERHEAD = (
    "Activity Buffer Request",
    "Buffer Flush",
    "Command Buffer Full",
    "Driver Compiler",
    "Instrumentation",
    "Lazy Function Loading",
    "Resource",
    "Runtime Triggered Module Loading",
    "UVM Activity Init",
    "Unknown",
)
NOT_KERNELS = ("Memcpy", "Memset")


def traced(auditable: AuditableTask, batch: Batch) -> tuple[Arithmetic, tuple[str, ...]]:
    """Also gives the names of the trainable weights that are held in 16 bits."""
    seen = Arithmetic(batch_size=batch.samples, input_shape=batch.sample_shape)
    try:
        trace = auditable.trace(batch)
    except TaskError:
        raise
    except Exception as error:  # the numerics do not depend on it
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        return replace(seen, trace_error=first_line or type(error).__name__), ()
    return replace(counted(trace, batch.samples), **vars(batch_seen(auditable, batch))), trace.narrow_weights


def batch_seen(auditable: AuditableTask, batch: Batch) -> BatchSeen:
    usage = auditable.usage(batch) if isinstance(auditable, Eager) else None
    return BatchSeen(batch_size=batch.samples, input_shape=batch.sample_shape, usage=usage)


def counted(trace: Trace, samples: int) -> Arithmetic:
    macs: Counter[tuple[str, str, bool]] = Counter()
    for operator in trace.operators:
        macs[operator.layer, operator.dtype, operator.backward] += operator.macs
    forward = [operator for operator in trace.operators if not operator.backward]
    return Arithmetic(
        macs=sum(operator.macs for operator in forward) // samples,
        operators=[
            LayerWork(layer, dtype, count, backward) for (layer, dtype, backward), count in macs.items()
        ],
        uncounted=list(trace.uncounted),
        misaligned=misaligned(forward),
        upcast_share=trace.upcast_share,
        trace_notes=list(trace.notes),
        narrow_weights=len(trace.narrow_weights),
    )


class Multiplier(Protocol):
    def multiply(self, left: Array, right: Array) -> Array: ...

    def convolve(self, images: Array, kernels: Array) -> Array: ...


def with_float32_errors(seen: Arithmetic, multiplier: Multiplier) -> Arithmetic:
    """A matmul's and a convolution's error against float64: about 3e-7 in true fp32, and 3e-4 in TF32."""
    random = np.random.default_rng(0)
    shapes = (512, 512), (512, 512), (8, 128, 16, 16), (128, 128, 3, 3)
    left, right, images, kernels = (random.standard_normal(shape, dtype=np.float32) for shape in shapes)
    return replace(
        seen,
        matmul_error=relative_error(multiplier.multiply(left, right), exact_product(left, right)),
        convolution_error=relative_error(
            multiplier.convolve(images, kernels), exact_product(images, kernels)
        ),
    )


def tensor_core_share(kernel_seconds: dict[str, float]) -> float | None:
    kernels = {
        name: seconds
        for name, seconds in kernel_seconds.items()
        if not name.startswith(NOT_KERNELS) and name not in PROFILER_OVERHEAD
    }
    if not sum(kernels.values()):
        return None
    on_cores = (
        seconds
        for name, seconds in kernels.items()
        if TENSOR_CORE.search(name) and not NOT_TENSOR_CORE.search(name)
    )
    return sum(on_cores) / sum(kernels.values())
