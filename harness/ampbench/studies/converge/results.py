"""Scores on held-out data and time to a target, over seeds. Each seed is a round."""

from dataclasses import dataclass, field, replace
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
    # An emulated format has no times.
    seconds: float | None  # type: ignore[assignment]
    first_step_seconds: float | None  # type: ignore[assignment]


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
    training_loss: Estimate = UNKNOWN  # of a script, over the last tenth of its steps
    training_loss_change: Estimate = UNKNOWN
    seeds_differ: bool = field(default=True, repr=False)


class Score(NamedTuple):
    """A way to judge a trained model."""

    name: str  # of its field in Epoch and in Convergence
    title: str
    higher_is_better: bool = True

    def of(self, epoch: Epoch) -> float | None:
        value: float | None = getattr(epoch, self.name)
        return value

    def estimates(self, found: Convergence) -> tuple[Estimate, Estimate]:
        """Gives its final value, and that value's change from the baseline's."""
        return getattr(found, self.name), getattr(found, f"{self.name}_change")


METRIC, ACCURACY = Score("metric", "held-out metric"), Score("accuracy", "held-out accuracy")
LOSS = Score("held_out_loss", "held-out loss", higher_is_better=False)
TRAINING_LOSS = Score("training_loss", "training loss", higher_is_better=False)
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
        """Finds the most telling one that a comparison has."""
        if results[0].cell.target.owns_loop:
            return TRAINING_LOSS
        epochs = [epoch for result in results for epoch in self._epochs[result.cell.cell_id]]
        return next((score for score in SCORES if any(score.of(epoch) is not None for epoch in epochs)), LOSS)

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
        baseline = self.seeds(cell.baseline_id) if compared else {}
        return convergence(self.seeds(cell.cell_id), baseline, self.training.target)


def convergence(seeds: BySeed, baseline: BySeed, target: float | None) -> Convergence:
    def final(score: Score, of_seeds: BySeed) -> dict[int, float]:
        """Gives none if any seed ended with no finite score, since the others would flatter the cell."""
        last = {seed: score.of(epochs[-1]) for seed, epochs in of_seeds.items()}
        return {} if None in last.values() else {seed: value or 0.0 for seed, value in last.items()}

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
        training_loss=mean(final(TRAINING_LOSS, seeds).values()),
        training_loss_change=change(TRAINING_LOSS),
    )
    if len(seeds) > 1 and len(set(final(TRAINING_LOSS, seeds).values())) == 1:
        # No seed reached the script, so this is one training, which gives no interval.
        only, gap = Estimate(found.training_loss.value), Estimate(found.training_loss_change.value)
        return replace(found, training_loss=only, training_loss_change=gap, seeds_differ=False)
    if target is None:
        return found
    score = METRIC if found.metric else ACCURACY
    ways = [
        epochs[:reached]
        for epochs in seeds.values()
        if (reached := next((epoch.epoch for epoch in epochs if (score.of(epoch) or 0) >= target), None))
    ]
    found = replace(found, seeds_at_target=len(ways))
    if len(ways) < len(seeds):  # a time from only the seeds that got there would flatter the cell
        return found
    is_timed = all(epoch.seconds is not None for way in ways for epoch in way)
    seconds = median(sum(epoch.seconds or 0 for epoch in way) for way in ways) if is_timed else None
    return replace(found, seconds_to_target=seconds, epochs_to_target=median(map(len, ways)))
