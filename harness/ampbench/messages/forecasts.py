"""What a forecast is made from: one step's operators, and a card's data sheet."""

from dataclasses import dataclass, field

MATMUL, CONVOLUTION, DEPTHWISE, ATTENTION = "matmul", "convolution", "depthwise", "attention"
BATCH_NORM, CAST, OTHER = "batch norm", "cast", "other"  # the first only where it takes statistics


@dataclass(frozen=True)
class DataSheet:
    name: str
    teraflops: dict[str, float]  # by each format that the card has
    memory_gb: float
    gigabytes_a_second: float
    watts: float


@dataclass(frozen=True)
class Operators:
    """So many calls that are alike. The sizes are those of one call."""

    kind: str
    fixed_bytes: int  # read or written whatever the batch size, as weights are
    batch_bytes: int  # read or written in proportion to the batch size
    format: str = ""  # of a product's operands, or a batch norm's
    macs: int = 0
    macs_grow: bool = True  # with the batch size
    channels_first: bool = False
    count: int = 1


@dataclass(frozen=True)
class StepTrace:
    operators: list[Operators]
    samples: int
    # The fixed bytes and the batch's bytes that are held at each moment which is the peak at some batch size.
    peaks: list[tuple[int, int]]
    is_fake: bool  # nothing was computed, and no weight took memory
    uncounted: list[str] = field(default_factory=list)  # operators whose arithmetic is unknown
    is_recurrent: bool = False
    sample_shape: list[int] = field(default_factory=list)
