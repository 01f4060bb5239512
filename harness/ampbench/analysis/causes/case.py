"""What a rule judges."""

from dataclasses import dataclass

from ampbench.analysis.result import CellResult
from ampbench.protocols.device import Device


@dataclass(frozen=True)
class Case:
    result: CellResult
    baseline: CellResult  # the cell itself, if it is the baseline or the baseline did not run
    device: Device
    cores: int
    compressed: list[CellResult]  # the same cell, with its gradients compressed

    @property
    def amp(self) -> bool:
        return self.result.cell.is_amp and self.baseline is not self.result

    @property
    def caveat(self) -> str | None:
        """Why its format may be slow on this device."""
        return self.device.caveats.get(self.result.cell.format)

    @property
    def speedup(self) -> float:
        return self.result.speedup.value if self.result.speedup else 1.0

    @property
    def step_seconds(self) -> float:
        return self.result.timing.step_seconds or 0.0

    @property
    def framework(self) -> str:
        return self.result.cell.framework

    @property
    def names(self) -> tuple[str, str]:
        return self.result.cell.precision, self.baseline.cell.precision
