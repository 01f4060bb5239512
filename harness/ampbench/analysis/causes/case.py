"""The evidence that a rule judges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ampbench.analysis.causes.experiments import ExperimentRecord, Experiments
from ampbench.analysis.result import Cause, CellResult
from ampbench.protocols.device import Device

NO_GAIN = 1.15  # a speed-up under this is too small to count


@dataclass(frozen=True)
class Case:
    result: CellResult
    baseline: CellResult  # the cell itself, if it is the baseline or the baseline did not run
    device: Device
    cores: int
    compressed: list[CellResult]  # the same cell, with its gradients compressed
    records: Mapping[str, list[ExperimentRecord]] = field(default_factory=dict)  # `explain`'s, by cell

    @cached_property
    def own(self) -> Experiments:
        return Experiments(self.result, self.records.get(self.result.cell.cell_id, []), self.device)

    @cached_property
    def before(self) -> Experiments:
        """The experiments that were made on the baseline."""
        return Experiments(self.baseline, self.records.get(self.baseline.cell.cell_id, []), self.device)

    @property
    def untested(self) -> bool:
        """Whether no experiment ran the step, so that the run's own readings are all there is to go by."""
        return not self.own.typical.cached_throughput

    @property
    def amp(self) -> bool:
        return self.result.cell.is_amp and self.baseline is not self.result

    @property
    def caveat(self) -> str | None:
        """Why the cell's format may be slow on this device."""
        return self.device.caveats.get(self.result.cell.format)

    @property
    def speedup(self) -> float:
        return self.result.speedup.value if self.result.speedup else 1.0

    def cause(
        self,
        name: str,
        confirmed: bool,
        seconds: float | None = None,
        gain: float | None = None,
        speedup: float | None = None,
        **facts: Any,
    ) -> Cause:
        """The facts are whatever the cause's sentences need beyond the cell's own result."""
        facts |= {"baseline": self.baseline.cell.precision, "on_card": self.device.accelerator}
        return Cause(name, confirmed, seconds, gain, speedup, facts)
