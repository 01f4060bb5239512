"""What `explain`'s experiments measure. Each fills in its own fields, and leaves the others None."""

from dataclasses import dataclass, field

from ampbench.messages.audits import Misaligned

PHASES = DATA, FORWARD, LOSS, BACKWARD, OPTIMIZER, REST = (
    "data",
    "forward",
    "loss",
    "backward",
    "optimizer",
    "rest",
)
HOST = "host"  # the kind of the time in which no operator ran
COMPILED_CODE, TRANSFER = "compiled code", "transfer"  # in the place of an operator's name
BATCHED_PRODUCTS = ("bmm", "matmul")


@dataclass(frozen=True)
class Origin:
    """Where work comes from. The backward pass of an operator has that operator's line and layer."""

    phase: str = ""  # empty if the framework's profiler cannot tell
    file: str | None = None
    line: int | None = None
    code: str = field(default="", compare=False)  # the start of that line
    layer: str | None = field(default=None, compare=False)  # if one layer has most of the work


@dataclass(frozen=True)
class Copied:
    """A tensor that is cast, or copied."""

    name: str | None  # of a weight
    shape: tuple[int, ...]
    source_bytes: int  # that it takes itself, which is little if it is an expanded view
    copy_bytes: int  # of one copy
    is_expanded: bool = False
    is_trained: bool = False
    times: float = 1  # in a step

    @property
    def is_widened(self) -> bool:
        return self.copy_bytes > self.source_bytes and not self.is_expanded


@dataclass(frozen=True)
class ProfiledOperator:
    """The calls of one operator from one line, or that line's time outside any operator."""

    name: str
    kind: str
    seconds: float  # in one step
    calls: float
    tiny: bool  # on a CPU, its calls are too short to be anything but dispatch
    origin: Origin = field(default_factory=Origin)
    part_of: str = ""  # the operator that the line called, as `linear` is to a matmul, or to its gradient
    dtype: str | None = None
    kernel: str | None = None  # that took most of its time
    copied: Copied | None = None  # the tensor with the most bytes copied
    between_steps: bool = False
    waits: float = 0  # how often in a step the host waited for the GPU
    wait_seconds: float = 0


@dataclass(frozen=True)
class Holding:
    """The tensors that one operator made at one line, or that were there before the steps."""

    name: str
    bytes: int  # at the peak
    origin: Origin = field(default_factory=Origin)
    tensors: int = 0
    growth: int = 0  # the bytes that each step added
    copied: Copied | None = None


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
    holdings: list[Holding] | None = None
    timeline: list[tuple[str, str, float, float]] | None = None  # of a step: track, name, start and length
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
