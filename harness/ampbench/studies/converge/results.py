"""Scores on held-out data and time to a target, over seeds. Each seed is a round."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple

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
    held_out_loss: Estimate = UNKNOWN
    held_out_loss_change: Estimate = UNKNOWN
    metric: Estimate = UNKNOWN
    metric_change: Estimate = UNKNOWN


class Score(NamedTuple):
    """A way to judge a model on held-out data."""

    name: str  # of its field in Epoch and in Convergence
    title: str
    higher_is_better: bool = True

    def of(self, epoch: Epoch) -> float | None:
        value: float | None = getattr(epoch, self.name)
        return value

    def estimates(self, found: Convergence) -> tuple[Estimate, Estimate]:
        """Its final value, and that value's change from the baseline's."""
        return getattr(found, self.name), getattr(found, f"{self.name}_change")


METRIC, ACCURACY = Score("metric", "held-out metric"), Score("accuracy", "held-out accuracy")
LOSS = Score("held_out_loss", "held-out loss", higher_is_better=False)
SCORES = (METRIC, ACCURACY, LOSS)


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

    def score_of(self, results: list[CellResult]) -> Score:
        """The most telling one that a comparison has."""
        epochs = [epoch for each in results for epoch in self._epochs[each.cell.cell_id]]
        return next(
            (each for each in SCORES if any(each.of(epoch) is not None for epoch in epochs)), SCORES[-1]
        )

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


def convergence(seeds: BySeed, baseline: BySeed, target: float | None) -> Convergence:
    def final(score: Score, of_seeds: BySeed) -> dict[int, float]:
        """Empty if any seed ended with no finite score, since the others alone would flatter the cell."""
        values = {
            seed: value for seed, epochs in of_seeds.items() if (value := score.of(epochs[-1])) is not None
        }
        return values if len(values) == len(of_seeds) else {}

    def change(score: Score) -> Estimate:
        own, theirs = final(score, seeds), final(score, baseline)
        return mean(own[seed] - theirs[seed] for seed in own if seed in theirs)

    found = Convergence(
        accuracy=mean(final(ACCURACY, seeds).values()).clipped(0, 1),
        accuracy_change=change(ACCURACY),
        held_out_loss=mean(final(LOSS, seeds).values()),
        held_out_loss_change=change(LOSS),
        metric=mean(final(METRIC, seeds).values()),
        metric_change=change(METRIC),
    )
    if target is None:
        return found
    score = METRIC if found.metric else ACCURACY
    ways = [
        epochs[:arrival]
        for epochs in seeds.values()
        if (arrival := next((epoch.epoch for epoch in epochs if (score.of(epoch) or 0) >= target), None))
    ]
    if len(ways) < len(seeds):  # a time from only the seeds that arrived would flatter the cell
        return replace(found, seeds_at_target=len(ways))
    return replace(
        found,
        seconds_to_target=median(sum(epoch.seconds for epoch in way) for way in ways),
        epochs_to_target=median(map(len, ways)),
        seeds_at_target=len(ways),
    )
