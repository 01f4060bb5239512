"""What a worker tells `tune` about a model, and about one choice of fp32 layers."""

from dataclasses import dataclass

from ampbench.messages.timing import BatchSeen


@dataclass(frozen=True)
class ModelOutline:
    batches: int  # how many distinct ones there are
    layers: list[str]
    macs: dict[str, int]  # by layer
    seen: BatchSeen
    settings: dict[str, str]


@dataclass(frozen=True)
class ChoiceErrors:
    errors: list[float | None]  # by batch; None if anything was not finite
    suspicion: dict[str, float]  # the error that each layer adds
    headroom: float | None
    headroom_layer: str | None
    raised: bool = False  # an exception, in the layer that `suspicion` names


@dataclass(frozen=True)
class ScriptChoice:
    """What one run of a script showed of a choice."""

    found: ChoiceErrors
    share: float = 0.0  # of the arithmetic, in low precision
    overflowed: bool = False  # the loss scale was too high for one of the batches
