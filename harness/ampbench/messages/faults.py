"""What a worker finds when it looks closer at an audit that went wrong."""

from dataclasses import dataclass, field

FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"
# These are faults of a script's own AMP loop.
LOOP_FINDING_IDS = (
    "forward-outside-autocast",
    "no-loss-scaling",
    "clip-before-unscale",
    "scaler-misused",
    "steps-skipped",
    "updates-differ",
)
FINDING_IDS = (
    "raises-under-amp",
    "overflow",
    "underflow",
    "backward-overflow",
    "scale-collapsed",
    "no-master-weights",
    "optimizer-underflow",
    "predictions-change",
    "discrete-choice",
    *LOOP_FINDING_IDS,
    "fp16-under-bf16",
    "cancellation",
    "saturation",
    "lost-increment",
    "rounding",
    "rounded-table",
    "depends-on-loss-scale",
    "stale-weights",
    "frozen-state",
    "drifting-state",
    "poisoned-state",
    "training-differs",
    "shrinking-headroom",
)
# The kinds of Change that are tried for speed or memory, each with whether it may change the numbers.
SPEED_CHANGES = {
    "16-bit-weights": True,
    "into-autocast": True,
    "out-of-autocast": True,
    "cast-cache": True,
    "broadcast": True,
    "fused-attention": True,
    "channels-last": False,
    "autotuning": False,
    "fused-optimizer": False,
}


@dataclass(frozen=True)
class Place:
    """Each part is None if it is not known. In the backward pass, it is the forward operator's."""

    layer: str | None = None
    operator: str | None = None
    file: str | None = None
    line: int | None = None
    step: int | None = field(default=None, compare=False)  # in a finding: when it happened


@dataclass(frozen=True)
class Fault:
    """What a format did to the values at one operator."""

    # "overflow"; "underflow", to zero; "singular", for 1/0 and the like from inputs that rounding had moved;
    # "cancellation"; "saturation"; "lost-increment"; or mere "rounding"
    kind: str
    phase: str
    place: Place
    value: float | None = None  # the magnitude in fp32 that did not fit
    share: float | None = None  # of the result's values that were lost
    consumer: str | None = None  # the operator that then made NaN or infinity of an underflow's zeros
    step: int | None = None  # of training, if the first weights showed nothing


@dataclass(frozen=True)
class Raised:
    """Where an exception came from."""

    phase: str
    place: Place
    custom_function: str | None = None  # the class, if it was in a torch.autograd.Function


@dataclass(frozen=True, kw_only=True)
class Watched:
    """From watching every operator."""

    watched: bool = False
    forward_fault: Fault | None = None  # behind a result that is not finite
    backward_fault: Fault | None = None  # behind a gradient that is not finite
    silent_faults: list[Fault] = field(default_factory=list)  # that may have left every result finite
    hazards: list[Fault] = field(default_factory=list)  # that healthy models have too
    # The largest 16-bit result of each line. Its `share` is roughly the line's share of the products.
    narrow_lines: list[Fault] = field(default_factory=list)
    scale_fault: Fault | None = None  # a backward function that is not linear in its gradient


@dataclass(frozen=True)
class Flip:
    """A discrete choice that differs from fp32's."""

    place: Place
    share: float  # of that operator's choices


@dataclass(frozen=True)
class Change:
    """Something to try on a cell, as a remedy or as one of `tune`'s choices."""

    # A "line", a "layer" or a "recipe" in fp32; what a "search" found, or "everything" that it could try;
    # another "format"; "master-weights"; "eps"; "fresh-casts"; "no-scaling"; "cuda-rules"; SPEED_CHANGES
    kind: str
    place: Place = field(default_factory=Place)
    format: str = ""
    keep_fp32: tuple[str, ...] = ()  # layers
    lines: tuple[Place, ...] = ()
    buffers: tuple[str, ...] = ()  # by the last part of their names

    @property
    def layers(self) -> tuple[str, ...]:
        return (str(self.place.layer),) if self.kind == "layer" else self.keep_fp32


@dataclass(frozen=True)
class Located:
    """A change that removed a fault."""

    change: Change
    fault: Fault | None = None  # what was seen without it, and not with it
