"""How long a traced step would take on a card, from the card's data sheet and a few fitted constants."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ampbench.messages.forecasts import BATCH_NORM, CAST, CONVOLUTION, DEPTHWISE, MATMUL, DataSheet, StepTrace

# The host launches operators while the card works, so the slower of them sets the pace. The corner is
# rounded, since a step has both stretches that wait for the host and stretches that wait for the card.
OVERLAP = 6
Seconds = NDArray[np.float64]  # of one call of each kind


@dataclass(frozen=True)
class Constants:
    """Every card and every model shares these. benchmarks/forecast/fit.py fits them."""

    efficiency: float  # the share of its peak arithmetic that a card reaches, with power to spare
    depthwise_efficiency: float  # of the fp32 peak, since these convolutions cannot use tensor cores
    joules_a_teraflop: float  # on tensor cores in 16 bits, and twice that in TF32. The power limit then binds
    bandwidth_efficiency: float
    # An operator passes over its tensors once, except for these.
    batch_norm_passes: float  # where it takes the batch's statistics
    narrow_norm_passes: float  # more, for that in 16 bits with channels first
    transposing_passes: float  # more, for a convolution on tensor cores, which need channels last
    host_seconds: float  # to launch one operator
    cast_seconds: float  # to launch a cast, which needs no Python


class StepTime(NamedTuple):
    """In seconds. The card's time is split by which of the two bounds each operator."""

    arithmetic: float
    memory: float
    host: float

    @property
    def card(self) -> float:
        return self.arithmetic + self.memory

    @property
    def total(self) -> float:
        return float((self.card**OVERLAP + self.host**OVERLAP) ** (1 / OVERLAP))

    @property
    def limit(self) -> str:
        return (
            "host" if self.host > self.card else "arithmetic" if self.arithmetic > self.memory else "memory"
        )


class StepOnCard:
    """A trace's operators as arrays, each with the rate that this card has for it."""

    def __init__(self, trace: StepTrace, card: DataSheet, tf32: bool) -> None:
        self._card, self._samples = card, trace.samples
        self._operators = pd.DataFrame(map(vars, trace.operators)).to_records(index=False).view(np.ndarray)
        kinds, formats = self._operators["kind"], self._operators["format"]
        self._is = {kind: kinds == kind for kind in (CONVOLUTION, DEPTHWISE, BATCH_NORM, CAST)}
        self._is_narrow = np.isin(formats, ("fp16", "bf16"))
        # TF32's switch does not reach the fused attention kernels.
        self._in_tf32 = tf32 & (formats == "fp32") & np.isin(kinds, (MATMUL, CONVOLUTION))
        self._on_tensor_cores = self._in_tf32 | self._is_narrow & ~self._is[DEPTHWISE]
        rates = card.teraflops
        choices = [rates.get("tf32", rates["fp32"]), rates["fp16"]]
        self._peaks = 1e12 * np.select([self._in_tf32, self._on_tensor_cores], choices, rates["fp32"])
        # cuDNN may decline TF32, so allowing it never slows a step. Only that side is fitted to results.
        could_use_tf32 = not tf32 and "tf32" in rates and not self._is_narrow.any()
        self._with_tf32 = StepOnCard(trace, card, tf32=True) if could_use_tf32 else None

    def time(self, constants: Constants, samples: int | None = None) -> StepTime:
        """`samples` is a batch size other than the traced one."""
        scale, counts = (samples or self._samples) / self._samples, self._operators["count"]
        arithmetic, memory = self._arithmetic(constants, scale), self._traffic(constants, scale)
        seconds = counts * np.hypot(arithmetic, memory)
        computing = float(seconds[arithmetic > memory].sum())
        host = counts @ np.where(self._is[CAST], constants.cast_seconds, constants.host_seconds)
        own = StepTime(computing, float(seconds.sum()) - computing, float(host))
        least = self._with_tf32.time(constants, samples) if self._with_tf32 else own
        return least if least.total > own.total else own

    def _arithmetic(self, constants: Constants, scale: float) -> Seconds:
        flops = 2.0 * self._operators["macs"] * scale ** self._operators["macs_grow"]
        efficiency = np.where(self._is[DEPTHWISE], constants.depthwise_efficiency, constants.efficiency)
        joules = self._on_tensor_cores * (1 + self._in_tf32) * flops / 1e12 * constants.joules_a_teraflop
        return np.hypot(flops / self._peaks / efficiency, joules / self._card.watts)  # type: ignore[no-any-return]

    def _traffic(self, constants: Constants, scale: float) -> Seconds:
        operators, is_first = self._operators, self._operators["channels_first"]
        passes = (
            np.where(self._is[BATCH_NORM], constants.batch_norm_passes, 1)
            + (self._is[CONVOLUTION] & self._on_tensor_cores & is_first) * constants.transposing_passes
            + (self._is[BATCH_NORM] & self._is_narrow & is_first) * constants.narrow_norm_passes
        )
        moved = passes * (operators["fixed_bytes"] + scale * operators["batch_bytes"])
        return moved / (1e9 * self._card.gigabytes_a_second * constants.bandwidth_efficiency)  # type: ignore[no-any-return]
