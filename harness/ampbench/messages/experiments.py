"""What `explain`'s experiments measure. Each fills in its own fields, and leaves the others None."""

from dataclasses import dataclass

from ampbench.messages.audits import Misaligned
from ampbench.messages.faults import Place


@dataclass(frozen=True)
class ProfiledOperator:
    name: str
    kind: str
    seconds: float  # in one step
    calls: float
    tiny: bool  # on a CPU, its calls are too short to be anything but dispatch


@dataclass(frozen=True)
class CostlyCast:
    """Casts whose 16-bit copies are larger than the tensor that they were made from."""

    place: Place
    source_bytes: int
    copy_bytes: int
    copies: int = 1


@dataclass(frozen=True, kw_only=True)
class Experiment:
    failure: str | None = None  # why it could not be made
    loader_throughput: float | None = None
    loader_workers: int | None = None
    loader_cores: float | None = None
    cached_throughput: float | None = None
    cached_seconds: float | None = None
    profiled_seconds: float | None = None
    operators: list[ProfiledOperator] | None = None
    matmul_flops: float | None = None
    convolution_flops: float | None = None
    threads: int | None = None
    other_threads: int | None = None
    threads_gain: float | None = None
    batch_factor: float | None = None
    resized_step_ratio: float | None = None
    idle_gpu_util: float | None = None
    idle_others_cores: float | None = None
    misaligned: list[Misaligned] | None = None
    memory_split: dict[str, int] | None = None
    costly_cast: CostlyCast | None = None
