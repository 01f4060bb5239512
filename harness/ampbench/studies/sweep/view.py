"""A sweep's batch sizes, as tables and curves."""

from collections.abc import Iterator

from ampbench.analysis.result import CellResult
from ampbench.figures import significant, size
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.plan.cell import SEARCH
from ampbench.report.console import ABSENT, Grid, Search
from ampbench.report.plots.style import Plot
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.view import View
from ampbench.report.wording.setting import place
from ampbench.studies.sweep.plots import sweep_plots
from ampbench.studies.sweep.results import Curve, curves


class SweepView(View):
    meanings = MEANINGS | {
        "Fastest batch": "The batch size with the most samples a second.",
        "Largest that ran": "The largest batch size that the search ran.",
        "Beyond it": "Why the search stopped there.",
    }

    def title(self, baseline: CellResult) -> str:
        stage = baseline.cell.stage
        return self.subject(baseline) if stage == SEARCH else f"{self.subject(baseline)}, at {stage}"

    def searches(self) -> list[Search]:
        return [search for search, _ in self._searches()]

    def plots(self) -> Iterator[Plot]:
        return sweep_plots(self._searches())

    def _searches(self) -> list[tuple[Search, list[Curve]]]:
        tried = ([curve for curve in series if curve.tried] for series in curves(self.shown).values())
        return [(self._search(series), series) for series in tried if series]

    def _search(self, series: list[Curve]) -> Search:
        by_batch = [{each.cell.batch_size: each for each in curve.tried} for curve in series]
        batches = sorted({batch for tried in by_batch for batch in tried})
        points = [[f"{batch:,}", *(_point(tried.get(batch)) for tried in by_batch)] for batch in batches]
        limits = [
            [curve.label, _batch(curve.fastest), _batch(curve.largest), curve.limit] for curve in series
        ]
        first, cap = (
            series[0].tried[0],
            f", within {size(self.plan.memory_cap)}" if self.plan.memory_cap else "",
        )
        return Search(
            self.subject(first),
            f"one round at each batch size, on {place([first], self.plan)}{cap}",
            Grid(["Batch", *(f"{curve.label}: samples/s, memory" for curve in series)], points),
            Grid(["Precision", "Fastest batch", "Largest that ran", "Beyond it"], limits),
            by_precision=True,
        )


def _batch(result: CellResult | None) -> str:
    return f"{result.batch_size:,}" if result else ABSENT


def _point(result: CellResult | None) -> str:
    if not result or not result.ran:
        return STATUS_WORDS[result.outcome.status] if result else ABSENT
    speed = significant(result.throughput.value) if result.throughput else ABSENT
    text = f"{speed}, {size(peak) if (peak := result.readings.peak_memory_bytes) else ABSENT}"
    return text if result.trustworthy else f"{text} (wrong numbers)"
