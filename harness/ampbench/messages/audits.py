"""What a worker measures in an audit. Errors are relative, in the Euclidean norm."""

from dataclasses import dataclass, field

from ampbench.messages.faults import Flip, Place
from ampbench.messages.timing import BatchSeen
from ampbench.protocols.auditable import Geometry, Uncounted


@dataclass(frozen=True)
class LayerWork:
    layer: str
    dtype: str
    macs: int  # multiply-accumulates
    backward: bool = False


@dataclass(frozen=True)
class Misaligned:
    """A product whose sizes are not multiples of 8. Only `explain` times it, as it is and padded."""

    layer: str
    macs: int
    geometry: Geometry
    padded: Geometry
    seconds: float = 0.0
    padded_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Arithmetic(BatchSeen):
    """What arithmetic ran, and on which weights."""

    parameters: int | None = None
    macs: int | None = None  # for one sample, in the forward pass
    operators: list[LayerWork] = field(default_factory=list)
    uncounted: list[Uncounted] = field(default_factory=list)
    misaligned: list[Misaligned] = field(default_factory=list)
    trace_notes: list[str] = field(default_factory=list)
    script_changes: list[str] = field(default_factory=list)  # that were needed to make a script run
    cast_lines: list[Place] = field(default_factory=list)  # where the user's code casts to 16 bits
    narrow_buffers: list[str] = field(default_factory=list)  # by the last part of their names
    upcast_share: float | None = None  # of a compiled program's products, that the compiler widened to fp32
    share_is_as_traced: bool = False  # up to format 4, the low-precision share included those products
    trace_error: str | None = None
    tensor_core_share: float | None = None
    matmul_error: float | None = None  # against float64, in cells that do not use 16 bits
    convolution_error: float | None = None
    options: dict[str, str] | None = None  # the speed options that were audited; None before format 4
    narrow_weights: int = 0  # how many trainable tensors are held in 16 bits
    untrained: bool = False  # the first training steps were wanted, and did not fit in memory
    weight_bytes: int | None = None  # in fp32
    pruned: bool = False
    fallback_share: float | None = None  # of an engine's arithmetic, that left the device for the CPU
    calibrated_on_judged: bool = False  # the data had only one batch


@dataclass(frozen=True, kw_only=True)
class Finiteness:
    batches: int = 0  # that were evaluated apart from the real steps
    outputs_finite: bool = True
    non_finite_layer: str | None = None
    non_finite_gradient: str | None = None
    loss: float | None = None


@dataclass(frozen=True, kw_only=True)
class RealSteps:
    steps: int = 0
    skipped_steps: int = 0
    steps_finite: bool = True
    scale_settled: bool = True
    loss_scales: list[float] | None = None
    weights_moved: bool | None = None  # None in inference, and if the steps went wrong
    compared_steps: tuple[int, ...] = ()  # the numbers of those that were recorded, in a script
    late_steps: int = 0  # that were taken after the loss scale should have settled
    late_skipped_steps: int = 0


@dataclass(frozen=True)
class LayerRange:
    """The baseline's values are the ones that the format must hold."""

    name: str
    dtype: str | None
    peak: float
    small: float | None  # the 1st percentile of the magnitudes that are not zero
    error: float | None
    sensitivity: float | None


@dataclass(frozen=True, kw_only=True)
class Errors:
    """How far a cell is from the baseline. A sensitivity is how far rounding alone moves the baseline."""

    output_error: float | None = None
    output_sensitivity: float | None = None
    gradient_error: float | None = None
    gradient_sensitivity: float | None = None
    gradient_cosine: float | None = None
    gradient_norm_ratio: float | None = None
    gradient_underflow: float | None = None
    lost_gradients: list[str] | None = None
    lost_small_gradients: list[str] = field(default_factory=list)  # a fault only without loss scaling
    reference_loss: float | None = None
    compared: bool = False
    layers: list[LayerRange] = field(default_factory=list)
    batches_differ: bool = False  # so nothing was compared
    outputs_differ_in_size: bool = False  # as when a detector keeps other boxes


@dataclass(frozen=True)
class DistinctInputs:
    """What an agreement rests on. One text gives a prediction for each token, and one picture many crops."""

    count: int
    kind: str  # "picture", "text" or "input"


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """How well the top-1 classes or tokens, or an integer output, match the baseline's."""

    predictions: int = 0
    agreement: float | None = None
    costly_flips: float | None = None  # the share that changed and was no near-tie; None without scores
    tied_share: float | None = None  # of the predictions or outputs: tied here, and not in fp32
    task_metric: float | None = None
    baseline_task_metric: float | None = None
    metric_samples: int = 0
    rests_on: DistinctInputs | None = None


@dataclass(frozen=True, kw_only=True)
class Updates:
    """How the trainable weights moved, against the baseline's."""

    stuck_share: float | None = None  # of those in 16 bits that moved in the baseline, and not here
    stuck_parameter: str | None = None  # that has the most of them
    update_ratio: float | None = None  # the norm of the change, over the baseline's


@dataclass(frozen=True, kw_only=True)
class Held:
    """The errors that are left when parts of an fp32 evaluation are put into the cell's."""

    flips: list[Flip] = field(default_factory=list)
    with_choices_held: Errors | None = None  # if there were flips
    layer_by_layer: Errors | None = None  # with every layer given fp32's input, so that its error is its own


@dataclass(frozen=True, kw_only=True)
class GradientExchange:
    """How far the ranks' averaged gradients lie from their exact mean."""

    comm_error: float | None = None
    comm_finite: bool = True


Comparison = tuple[Finiteness, Errors, Predictions, Updates]
