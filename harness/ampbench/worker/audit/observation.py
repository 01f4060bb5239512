"""Keeps what one evaluation showed, in a size that does not grow with the model's tensors."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ampbench.protocols.auditable import Array
from ampbench.worker.audit.predictions import Predicted, predicted

LAYER_SAMPLE, GRADIENT_SAMPLE, OUTPUT_SAMPLE = 2**13, 2**16, 2**18
MAX_LAYER_CALLS = 4000
# Masks add -1e9, the most negative float or -inf. No activation comes near.
MASKED = -1e8


@dataclass(frozen=True)
class Digest:
    size: int
    sample: Array  # the same positions in every precision
    peak: float  # the largest finite magnitude, masks apart
    invalid: int  # NaN and +inf
    masked: int  # -inf and the like


@dataclass
class Observation:
    layers: dict[tuple[str, int], Digest] = field(default_factory=dict)  # by name and call, in order
    dtypes: dict[tuple[str, int], str] = field(default_factory=dict)
    outputs: list[Digest] = field(default_factory=list)
    gradients: dict[str, Digest | None] = field(default_factory=dict)
    loss: float | None = None
    predicted: Predicted | None = None

    @property
    def gradients_are_finite(self) -> bool:
        return not any(digest.invalid or digest.masked for digest in self.gradients.values() if digest)


class Recorder:
    """An Observer. Gradients are kept unscaled."""

    def __init__(
        self,
        to_host: Callable[[Array], Array],
        loss_scale: float,
        with_predictions: bool,
        with_layers: bool = True,
    ) -> None:
        self._with_predictions, self._most_layers = with_predictions, MAX_LAYER_CALLS if with_layers else 0
        self.seen = Observation()
        self._to_host = to_host
        self._loss_scale = loss_scale
        self._calls: Counter[str] = Counter()

    def layer(self, name: str, dtype: str, output: Array) -> None:
        if len(self.seen.layers) < self._most_layers:
            key = name, self._calls[name]
            self._calls[name] += 1
            self.seen.layers[key], self.seen.dtypes[key] = self._digest(output, LAYER_SAMPLE), dtype

    def output(self, output: Array) -> None:
        self.seen.outputs.append(self._digest(output, OUTPUT_SAMPLE))

    def prediction(self, outputs: Any, targets: Any) -> None:
        if self._with_predictions:
            self.seen.predicted = predicted(outputs, targets, self._host)

    def loss(self, value: float) -> None:
        self.seen.loss = value

    def gradient(self, name: str, gradient: Array | None) -> None:
        self.seen.gradients[name] = (
            None if gradient is None else self._digest(gradient, GRADIENT_SAMPLE, self._loss_scale, -math.inf)
        )

    def _digest(self, array: Array, most: int, scale: float = 1.0, masked_from: float = MASKED) -> Digest:
        flat = array.reshape(-1)
        size = int(flat.shape[0])
        sample = self._host(flat[:: _stride(size, most)]).astype(np.float32) / np.float32(scale)
        low, high = (float(flat.min()), float(flat.max())) if size else (0.0, 0.0)
        if low > masked_from and high < math.inf:  # the usual case leaves the tensor on its device
            return Digest(size, sample, max(-low, high) / scale, 0, 0)
        values = self._host(flat)
        masked, invalid = values <= masked_from, np.isnan(values) | (values == math.inf)
        peak = float(np.abs(values[~(masked | invalid)]).max(initial=0))
        return Digest(size, sample, peak / scale, int(invalid.sum()), int(masked.sum()))

    def _host(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else self._to_host(array)


def _stride(size: int, most: int) -> int:
    """Shares no factor with the size, so that the sample meets every channel."""
    stride = max(1, math.ceil(size / most))
    while stride > 1 and math.gcd(stride, size) > 1:
        stride += 1
    return stride
