"""A sweep's own columns: each precision's limits, which every one of its rows has."""

from dataclasses import dataclass
from functools import cached_property

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.studies.sweep.curves import Curve, curves


@dataclass(frozen=True)
class Limits:
    largest_batch: int | None
    fastest_batch: int | None
    batch_limit: str | None


class SweepAnalysis(Analysis):
    @cached_property
    def _curves(self) -> dict[str, list[Curve]]:
        return curves(self.results.values())

    def own_columns(self, result: CellResult) -> Limits:
        curve = next(curve for curve in self._curves[result.cell.series] if curve.label == result.label)
        largest, fastest = (trial.batch_size if trial else None for trial in (curve.largest, curve.fastest))
        return Limits(largest, fastest, curve.limit if curve.tried else None)
