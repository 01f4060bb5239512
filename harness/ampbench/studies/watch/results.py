"""A watched command has a wall time, and no samples or steps that could be counted."""

from dataclasses import dataclass, replace

from ampbench.analysis.causes.case import Case
from ampbench.analysis.estimate import UNKNOWN, Estimate, geometric_mean
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.results import Analysis
from ampbench.plan.cell import Cell

UNUSED_CARD_PERCENT = 3


@dataclass(frozen=True)
class WallTime:
    wall_seconds: Estimate
    first_wall_seconds: float
    later_wall_seconds: float | None
    energy_j_per_run: float | None


class WatchAnalysis(Analysis):
    def measure(self, cell: Cell) -> CellResult:
        if not (result := super().measure(cell)).ran:
            return result
        timing = replace(
            result.timing, throughput=UNKNOWN, step_seconds=None, steps=None, skipped_steps=None, finite=None
        )
        cpu_seconds = sum(worker.cpu_seconds or 0 for worker in self.workers[cell.cell_id])
        cores = cpu_seconds / sum(self._seconds(cell))
        missing = {name: reason for name, reason in result.readings.missing.items() if name != "cpu_util"}
        readings = replace(result.readings, cpu_util=100 * cores, energy_j_per_sample=None, missing=missing)
        return replace(result, batch_size=None, timing=timing, readings=readings)

    def causes(self, case: Case) -> list[Cause]:
        loading = replace(case.result, timing=replace(case.result.timing, live_data=True))  # for all we know
        found, load = super().causes(replace(case, result=loading)), case.result.readings.gpu_util
        if not case.device.accelerator or load is None or load >= UNUSED_CARD_PERCENT:
            return found
        unused = case.cause("gpu-unused", False, usual=case.baseline.readings if case.amp else None)
        return [unused, *(cause for cause in found if cause.id not in ("input-bound", "host-bound"))]

    def own_columns(self, result: CellResult) -> WallTime | None:
        if not result.ran:
            return None
        seconds, watts = self._seconds(result.cell), result.readings.power_w
        wall, later = geometric_mean(seconds, self.plan.confidence), geometric_mean(seconds[1:])
        return WallTime(wall, seconds[0], later.value if later else None, watts and watts * wall.value)

    def _seconds(self, cell: Cell) -> list[float]:
        return [block.seconds for block in self.blocks[cell.cell_id]]
