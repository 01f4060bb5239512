"""A sweep's search: each precision's throughput against batch size, and where it ended."""

from dataclasses import dataclass

import pandas as pd

from ampbench.analysis.figures import duration
from ampbench.analysis.frames import Row, rows
from ampbench.analysis.notes import trustworthy
from ampbench.plan.cell import SEARCH


@dataclass(frozen=True)
class Curve:
    precision: str
    tried: list[Row]  # by batch size

    @property
    def ran(self) -> list[Row]:
        return [row for row in self.tried if row["status"] == "ok"]

    @property
    def largest(self) -> Row | None:
        return self.ran[-1] if self.ran else None

    @property
    def fastest(self) -> Row | None:
        return max(filter(trustworthy, self.ran), key=lambda row: row["throughput"], default=None)

    @property
    def first_failure(self) -> Row | None:
        """Above the largest batch that ran."""
        floor = self.largest["planned_batch"] if self.largest else 0
        return next((row for row in self.tried if row["planned_batch"] > floor), None)

    @property
    def ignores_batch_size(self) -> bool:
        """As when the builder has one size, or too little data."""
        return any(row["batch_size"] != row["planned_batch"] for row in self.ran)

    def fits(self, batch: int) -> bool:
        return not self.first_failure or self.first_failure["planned_batch"] > batch

    @property
    def limit(self) -> str:
        """What ended the search."""
        if failure := self.first_failure:
            outcomes = {"oom": "ran out of memory", "timeout": "timed out"}
            return f"{failure['batch_size']:,} {outcomes.get(failure['status'], 'failed')}"
        if self.ignores_batch_size or not self.largest:
            return "the data came in other sizes than asked"
        return f"not tried; a step takes {duration(self.largest['step_seconds'])}"


def curves(summary: pd.DataFrame) -> dict[str, list[Curve]]:
    """By series: one workload in one environment and mode. The baseline is first."""
    grouped: dict[str, dict[str, list[Row]]] = {}
    for row in rows(summary[summary["stage"] == SEARCH]):
        tried = grouped.setdefault(row["series"], {}).setdefault(row["precision"], [])
        tried += [row] * (row["status"] != "unsupported" and row["log"] is not None)
    return {
        series: [
            Curve(name, sorted(tried, key=lambda row: row["planned_batch"])) for name, tried in found.items()
        ]
        for series, found in grouped.items()
    }


def add_limits(summary: pd.DataFrame) -> pd.DataFrame:
    """Every row of a precision gets that precision's largest and fastest batch."""
    by_key = {(series, each.precision): each for series, found in curves(summary).items() for each in found}
    own = [by_key.get(key) for key in zip(summary["series"], summary["precision"], strict=True)]
    return summary.assign(
        largest_batch=pd.array(
            [each and each.largest and each.largest["batch_size"] for each in own], "Int64"
        ),
        fastest_batch=pd.array(
            [each and each.fastest and each.fastest["batch_size"] for each in own], "Int64"
        ),
        batch_limit=[each.limit if each and each.tried else None for each in own],
    )
