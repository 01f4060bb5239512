"""What a worker tells `tune` about a model, and about one choice of fp32 layers."""

from dataclasses import dataclass

from ampbench.messages.audits import DistinctInputs, Predictions
from ampbench.messages.timing import BatchSeen

QUANTISER, PLAIN = (
    "quantiser",
    "plain",
)  # the option of a cell that names its int8 settings, and the usual ones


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
class GraphOutline(ModelOutline):
    quantisers: list[str]  # the settings that there are to try
    inputs: int  # distinct ones, that the search may see
    shared_inputs: int  # of those that judge, how many the search has too


@dataclass(frozen=True)
class GraphChoice:
    """What a graph in int8 gave, over all the batches that it was tried on."""

    error: float | None  # None if anything was not finite
    predictions: Predictions
    inputs: DistinctInputs


@dataclass(frozen=True)
class ScriptChoice:
    """What one run of a script showed of a choice."""

    found: ChoiceErrors
    share: float = 0.0  # of the arithmetic, in low precision
    overflowed: bool = False  # the loss scale was too high for one of the batches
