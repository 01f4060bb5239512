"""Forecasts of a step on a card. None of these figures was measured, so none may reach a measured column."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from ampbench.analysis.estimate import UNKNOWN, Estimate
from ampbench.analysis.forecast.speedup import speedup, stored_fit
from ampbench.analysis.forecast.step_time import StepOnCard, StepTime
from ampbench.messages.forecasts import DataSheet, StepTrace
from ampbench.store.record_types import Stamp
from ampbench.store.stored_run import StoredRun

# A trace does not see the allocator's gaps and cuDNN's workspaces, nor the CUDA context.
UNSEEN_SHARE, UNSEEN_BYTES = 0.1, 2**29
PAYS = 1.05  # the least speed-up that counts as a gain
BATCHES = [2**power for power in range(17)]


@dataclass(frozen=True)
class TracedStep:
    format: str
    trace: StepTrace


@dataclass(frozen=True, kw_only=True)
class ForecastRecord(Stamp):
    cards: list[DataSheet]
    steps: dict[str, TracedStep]  # by label, with the baseline's first
    shape: str


@dataclass(frozen=True)
class ForecastColumns:
    gpu: str
    forecast_throughput: float | None = None
    forecast_speedup: Estimate = UNKNOWN
    forecast_tf32_speedup: Estimate = UNKNOWN
    forecast_memory_bytes: int | None = None
    forecast_fits: bool | None = None
    forecast_largest_batch: int | None = None
    forecast_pays_from_batch: int | None = None
    forecast_limit: str | None = None


@dataclass(frozen=True)
class Forecast:
    """One precision on one card."""

    label: str
    card: DataSheet
    record: ForecastRecord = field(repr=False)

    @property
    def trace(self) -> StepTrace:
        return self.record.steps[self.label].trace

    @property
    def format(self) -> str:
        return self.record.steps[self.label].format

    @property
    def is_supported(self) -> bool:
        return self.format in self.card.teraflops

    @property
    def is_narrow(self) -> bool:
        return self.format not in ("fp32", "tf32")

    @cached_property
    def baseline(self) -> "Forecast":
        return Forecast(next(iter(self.record.steps)), self.card, self.record)

    @cached_property
    def _step(self) -> StepOnCard:
        return StepOnCard(self.trace, self.card, tf32=self.format == "tf32")

    def time(self, batch: int | None = None) -> StepTime:
        return self._step.time(stored_fit().constants, batch)

    @property
    def throughput(self) -> float:
        return self.trace.samples / self.time().total

    def speedup(self, batch: int | None = None) -> Estimate:
        if self.label == self.baseline.label:
            return Estimate(1.0)
        batch = batch or self.trace.samples
        return speedup(self.baseline.time(batch), self.time(batch), stored_fit())

    @property
    def over_tf32(self) -> Estimate:
        if not self.is_narrow or "tf32" not in self.card.teraflops:
            return UNKNOWN
        fit = stored_fit()
        with_tf32 = StepOnCard(self.baseline.trace, self.card, tf32=True).time(
            fit.constants, self.trace.samples
        )
        return speedup(with_tf32, self.time(), fit)

    @property
    def memory_bytes(self) -> int:
        return max(map(sum, self.trace.peaks))

    @property
    def largest_batch(self) -> int:
        """It is the largest that leaves room for what a trace does not see, or 0 if none does."""
        room = (1e9 * self.card.memory_gb - UNSEEN_BYTES) / (1 + UNSEEN_SHARE)
        scales = ((room - fixed) / max(growing, 1) for fixed, growing in self.trace.peaks)
        return max(0, math.floor(min(scales) * self.trace.samples))

    @property
    def fits(self) -> bool | None:
        """It is None if it is too close to say. A data sheet's GB is between 10^9 and 2^30 bytes."""
        if self.largest_batch >= self.trace.samples:
            return True
        return False if self.memory_bytes > 2**30 * self.card.memory_gb else None

    @property
    def pays_from(self) -> int | None:
        """It is the first power of two at which this precision gains, if that batch is not far too large."""
        within = (batch for batch in BATCHES if batch <= max(self.largest_batch, self.trace.samples))
        return next((batch for batch in within if self.speedup(batch).value >= PAYS), None)

    @cached_property
    def columns(self) -> ForecastColumns:
        if not self.is_supported:
            return ForecastColumns(self.card.name)
        speeds = self.throughput, self.speedup(), self.over_tf32
        memory = self.memory_bytes, self.fits, self.largest_batch
        return ForecastColumns(self.card.name, *speeds, *memory, self.pays_from, self.time().limit)


def forecasts_of(run: StoredRun) -> dict[str, list[Forecast]]:
    """Gives them by the id of their comparison's baseline, and card by card."""
    return {
        baseline_id: [Forecast(label, card, record) for card in record.cards for label in record.steps]
        for baseline_id, (*_, record) in run.by_cell("forecast", ForecastRecord).items()
    }
