"""What a worker reports while its model is built or made ready for serving, warmed up and timed."""

from dataclasses import dataclass, field

SUM_OF_TERMS = "sum"


@dataclass(frozen=True)
class Inventory:
    folder: str | None  # of the framework's first module; None if it is not installed
    packages: dict[str, str]  # versions by name


@dataclass(frozen=True, kw_only=True)
class Built:
    live_data: bool | None = None
    build_seconds: float | None = None
    weight_bytes: int | None = None
    settings: dict[str, str] = field(default_factory=dict)  # as read back from the framework
    script_changes: list[str] = field(default_factory=list)  # that were needed to make a script run


@dataclass(frozen=True, kw_only=True)
class Usage:
    """How a task's step is written. A function that has no name in the user's code has an empty one."""

    arguments: list[str] = field(default_factory=lambda: ["inputs"])  # of the model
    keywords: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # the user's own functions of the model and the batch
    loss: str | None = ""  # None if the model or the step returns the loss
    loss_path: str = ""  # to that loss in what is returned, such as ".loss"; or SUM_OF_TERMS, of a dict
    clip_grad_norm: float | None = None
    accumulate: int = 1
    lightning: str = ""  # the package, for a LightningModule


@dataclass(frozen=True, kw_only=True)
class BatchSeen:
    """What the data gave, which may not be what was asked for."""

    batch_size: int | None = None
    input_shape: tuple[int, ...] | None = None  # of one sample
    usage: Usage | None = None


@dataclass(frozen=True, kw_only=True)
class WarmUp(BatchSeen):
    first_step_seconds: float | None = None
    warmup_seconds: float | None = None
    warmup_steps: int | None = None
    warmup_skipped_steps: int | None = None
    comm_bytes: int | None = None  # of the gradients that a rank sends in a step
    comm_bytes_saved: int | None = None  # by compressing them


@dataclass(frozen=True, kw_only=True)
class Block:
    """Steps between two synchronisations of the device."""

    steps: int
    samples: int
    seconds: float
    finite: bool = True
    loss: float | None = None
    loss_scale: float | None = None
    skipped_steps: int = 0
    tokens: int = 0
    model_seconds: float | None = None  # of a script's `seconds`, those in its model's own steps
    ended_after: int | None = None  # the steps of a script that came to its end while it was timed
    # From a workload that checks itself: its figures, with None for NaN, and what is wrong, if anything.
    measures: dict[str, float | None] | None = None
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Calls:
    """Seconds of calls that were each waited for."""

    latencies: list[float] = field(default_factory=list)
    first_tokens: list[float] = field(default_factory=list)  # from a prompt to its first new token


@dataclass(frozen=True, kw_only=True)
class MemoryPeaks:
    allocator_peak_bytes: int | None = None
    allocator_pool_bytes: int | None = None
    program_peak_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int
    seconds: float
    first_step_seconds: float
    steps: int
    loss: float | None
    finite: bool
    skipped_steps: int
    # On the held-out data. The user's own task has whichever can be had.
    accuracy: float | None
    held_out_loss: float | None = None
    metric: float | None = None
    training_loss: float | None = None  # the mean over its steps, of a script, which has no held-out data


@dataclass(frozen=True, kw_only=True)
class EngineTimes:
    """Seconds. Those of a cached engine are from when it was made."""

    export_seconds: float | None = None
    calibration_seconds: float | None = None  # of quantising the graph, or of converting it to 16 bits
    engine_build_seconds: float | None = None
    engine_cached: bool | None = None


@dataclass(frozen=True)
class GraphTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, kw_only=True)
class GraphFile:
    """The ONNX graph that an engine runs."""

    graph_file: str | None  # in a record, it is within the run folder, and None if there was no room
    graph_bytes: int
    graph_inputs: list[GraphTensor]
    graph_outputs: list[GraphTensor]
    has_weights_file: bool = False
    is_converted: bool = False  # from the graph that was exported or given
    is_the_targets: bool = False  # the user's own file, of which the run folder needs no copy


@dataclass(frozen=True)
class OwnPrecision:
    """The precision in which a model came."""

    precision: str = "fp32"
    can_be_widened: bool = True  # to an fp32 copy, for a baseline


@dataclass(frozen=True)
class TaskMetric:
    task_metric: float | None = None
