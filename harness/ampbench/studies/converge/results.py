"""Held-out accuracy and time to a target, over seeds. Each seed is a round."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from ampbench.analysis.estimate import UNKNOWN, Estimate, mean
from ampbench.analysis.result import CellResult, Timing
from ampbench.analysis.results import Analysis
from ampbench.messages.timing import Epoch
from ampbench.plan.cell import Cell
from ampbench.store.record_types import Stamp
from ampbench.studies.converge.training import Training


@dataclass(frozen=True, kw_only=True)
class EpochRecord(Stamp, Epoch):
    pass


BySeed = dict[int, list[EpochRecord]]


@dataclass(frozen=True)
class Convergence:
    accuracy: Estimate = UNKNOWN
    accuracy_change: Estimate = UNKNOWN  # from the baseline's, paired by seed
    seconds_to_target: float | None = None
    epochs_to_target: float | None = None
    seeds_at_target: int | None = None


class ConvergeAnalysis(Analysis):
    @cached_property
    def training(self) -> Training:
        return Training.of(self.plan)

    @cached_property
    def _epochs(self) -> dict[str, list[EpochRecord]]:
        return self.run.by_cell("epoch", EpochRecord)

    def seeds(self, cell_id: str) -> BySeed:
        found: BySeed = {}
        for epoch in self._epochs[cell_id]:
            found.setdefault(epoch.round, []).append(epoch)
        return found

    def measure(self, cell: Cell) -> CellResult:
        result, epochs = super().measure(cell), self._epochs[cell.cell_id]
        timing = Timing(
            rounds=len(self.seeds(cell.cell_id)),
            steps=sum(epoch.steps for epoch in epochs),
            skipped_steps=sum(epoch.skipped_steps for epoch in epochs),
            finite=all(epoch.finite for epoch in epochs),
        )
        return replace(result, timing=timing) if result.ran else result

    def own_columns(self, result: CellResult) -> Convergence:
        if not result.ran:
            return Convergence()
        cell = result.cell
        compared = cell.role != "baseline" and self.results[cell.baseline_id].ran
        return convergence(
            self.seeds(cell.cell_id), self.seeds(cell.baseline_id) if compared else {}, self.training.target
        )


def convergence(seeds: BySeed, baseline: BySeed, target: float) -> Convergence:
    ways = [
        epochs[:arrival]
        for epochs in seeds.values()
        if (arrival := next((epoch.epoch for epoch in epochs if epoch.accuracy >= target), None))
    ]
    all_arrived = len(ways) == len(seeds)  # a time from only the seeds that arrived would flatter the cell
    return Convergence(
        accuracy=mean(epochs[-1].accuracy for epochs in seeds.values()).clipped(0, 1),
        accuracy_change=mean(
            seeds[seed][-1].accuracy - baseline[seed][-1].accuracy for seed in seeds if seed in baseline
        ),
        seconds_to_target=median(sum(epoch.seconds for epoch in way) for way in ways)
        if all_arrived
        else None,
        epochs_to_target=median(map(len, ways)) if all_arrived else None,
        seeds_at_target=len(ways),
    )
