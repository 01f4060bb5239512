"""What a worker measures in an audit. Errors are relative, in the Euclidean norm."""

from dataclasses import dataclass, field

from ampbench.messages.faults import Flip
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
class Census(BatchSeen):
    """What arithmetic ran."""

    parameters: int | None = None
    macs: int | None = None  # for one sample, in the forward pass
    operators: list[LayerWork] = field(default_factory=list)
    uncounted: list[Uncounted] = field(default_factory=list)
    misaligned: list[Misaligned] = field(default_factory=list)
    trace_notes: list[str] = field(default_factory=list)
    upcast_share: float | None = None  # of a compiled program's products, that the compiler widened to fp32
    trace_error: str | None = None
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
    batches: int = 0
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
    """Against the baseline. A sensitivity is how far the baseline moves when only its inputs are rounded."""

    output_error: float | None = None
    output_sensitivity: float | None = None
    gradient_error: float | None = None
    gradient_sensitivity: float | None = None
    gradient_cosine: float | None = None
    gradient_norm_ratio: float | None = None
    gradient_underflow: float | None = None
    lost_gradients: list[str] | None = None
    reference_loss: float | None = None
    compared: bool = False
    layers: list[LayerRange] = field(default_factory=list)
    outputs_differ_in_size: bool = False  # as when a detector keeps other boxes


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """Top-1 classes or tokens, or an integer output, against the baseline's."""

    predictions: int = 0
    agreement: float | None = None
    costly_flips: float | None = None  # the share that changed and was no near-tie; None without scores
    task_metric: float | None = None
    baseline_task_metric: float | None = None
    metric_samples: int = 0


@dataclass(frozen=True, kw_only=True)
class Updates:
    """Of trainable weights that are held in 16 bits."""

    stuck_share: float | None = None  # of those that moved in the baseline, and not here
    stuck_parameter: str | None = None  # that has the most of them


@dataclass(frozen=True, kw_only=True)
class HeldChoices:
    flips: list[Flip] = field(default_factory=list)
    with_choices_held: Errors | None = None


@dataclass(frozen=True, kw_only=True)
class HeldLayers:
    """With every layer given fp32's input. Each layer's error is then its own."""

    layer_by_layer: Errors | None = None


@dataclass(frozen=True, kw_only=True)
class Numerics(RealSteps, Finiteness, Errors, Predictions, Updates):
    pass


@dataclass(frozen=True, kw_only=True)
class Kernels:
    tensor_core_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class GradientExchange:
    """How far the ranks' averaged gradients lie from their exact mean."""

    comm_error: float | None = None
    comm_finite: bool = True
