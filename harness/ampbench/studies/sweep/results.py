"""Each precision's throughput against batch size, and where its search ended."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.figures import duration
from ampbench.plan.cell import SEARCH


@dataclass(frozen=True)
class Curve:
    label: str
    tried: list[CellResult]  # by batch size

    @property
    def ran(self) -> list[CellResult]:
        return [each for each in self.tried if each.ran]

    @property
    def largest(self) -> CellResult | None:
        return self.ran[-1] if self.ran else None

    @property
    def fastest(self) -> CellResult | None:
        return max(
            (each for each in self.ran if each.trustworthy),
            key=lambda each: each.throughput.value,
            default=None,
        )

    @property
    def first_failure(self) -> CellResult | None:
        """Above the largest batch that ran."""
        floor = self.largest.cell.batch_size if self.largest else 0
        return next((each for each in self.tried if each.cell.batch_size > floor), None)

    @property
    def ignores_batch_size(self) -> bool:
        """As when the builder has one size, or too little data."""
        return any(each.batch_size != each.cell.batch_size for each in self.ran)

    def fits(self, batch: int) -> bool:
        return not self.first_failure or self.first_failure.cell.batch_size > batch

    @property
    def limit(self) -> str:
        """What ended the search."""
        if failure := self.first_failure:
            outcomes = {"oom": "ran out of memory", "timeout": "timed out"}
            return f"{failure.batch_size:,} {outcomes.get(failure.outcome.status, 'failed')}"
        if self.ignores_batch_size or not self.largest:
            return "the data came in other sizes than asked"
        return f"not tried; a step takes {duration(self.largest.timing.step_seconds or 0)}"


@dataclass(frozen=True)
class Limits:
    """Of a precision. Every one of its rows has them."""

    largest_batch: int | None = None
    fastest_batch: int | None = None
    batch_limit: str | None = None


class SweepAnalysis(Analysis):
    @cached_property
    def curves(self) -> dict[str, list[Curve]]:
        return curves(self.results.values())

    def own_columns(self, result: CellResult) -> Limits:
        curve = next(each for each in self.curves[result.cell.series] if each.label == result.label)
        largest, fastest = (each.batch_size if each else None for each in (curve.largest, curve.fastest))
        return Limits(largest, fastest, curve.limit if curve.tried else None)


def curves(results: Iterable[CellResult]) -> dict[str, list[Curve]]:
    """By series: one workload in one environment and mode. The baseline is first."""
    found: dict[str, dict[str, Curve]] = {}
    for result in (each for each in results if each.cell.stage == SEARCH):
        curve = found.setdefault(result.cell.series, {}).setdefault(result.label, Curve(result.label, []))
        if result.outcome.status != "unsupported" and result.outcome.log:
            curve.tried.append(result)
            curve.tried.sort(key=lambda each: each.cell.batch_size)
    return {series: list(by_label.values()) for series, by_label in found.items()}
