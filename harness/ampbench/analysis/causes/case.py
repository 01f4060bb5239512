"""A cause, and the case that a rule judges."""

from dataclasses import dataclass
from functools import cached_property

from ampbench.analysis.experiments import Trials
from ampbench.analysis.frames import Row, is_amp
from ampbench.protocols.device import Device


@dataclass(frozen=True)
class Cause:
    id: str
    confirmed: bool
    evidence: str
    remedy: str
    seconds: float | None = None  # that it costs a step
    expectation: str | None = None  # the next two, in words
    expected_gain: float | None = None  # this cell's throughput after the remedy, over its present one
    expected_speedup: float | None = None  # over the baseline, with the remedy applied to both


@dataclass(frozen=True)
class Case:
    trials: Trials
    baseline_trials: Trials | None  # None for a baseline, and where the baseline did not run
    audit: Row
    device: Device
    cores: int
    caveat: str | None
    compressed: list[Row]  # the same cell, with its gradients compressed

    @property
    def row(self) -> Row:
        return self.trials.row

    @property
    def amp(self) -> bool:
        return is_amp(self.row) and self.baseline_trials is not None

    @cached_property
    def baseline(self) -> Trials:
        return self.baseline_trials or self.trials

    @property
    def speedup(self) -> float:
        return float(self.row.get("speedup") or 1)

    @property
    def names(self) -> tuple[str, str]:
        return self.row["precision"], self.baseline.row["precision"]
