"""A sweep's tables and plots: throughput and memory against batch size."""

from typing import NamedTuple

import pandas as pd

from ampbench.analysis import figures
from ampbench.analysis.answer import place_of, subject_of
from ampbench.analysis.batches import Curve, curves
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.report.columns import ABSENT
from ampbench.report.console import Grid
from ampbench.store.manifest import Manifest


class Sweep(NamedTuple):
    subject: str
    setting: str
    curves: list[Curve]

    @property
    def tables(self) -> list[Grid]:
        by_batch = [{row["planned_batch"]: row for row in curve.tried} for curve in self.curves]
        points = [
            [f"{batch:,}", *(_point(rows.get(batch)) for rows in by_batch)]
            for batch in sorted({batch for rows in by_batch for batch in rows})
        ]
        limits = [
            [curve.precision, _batch(curve.fastest), _batch(curve.largest), curve.limit]
            for curve in self.curves
        ]
        return [
            Grid(["Batch", *(f"{curve.precision}: samples/s, memory" for curve in self.curves)], points),
            Grid(["Precision", "Fastest batch", "Largest that ran", "Beyond it"], limits),
        ]


def sweeps(summary: pd.DataFrame, manifest: Manifest) -> list[Sweep]:
    found, cap = [], manifest.plan.memory_cap
    for series in curves(summary).values():
        if tried := [curve for curve in series if curve.tried]:
            row = tried[0].tried[0]
            setting = f"one round at each batch size, on {place_of(row, manifest)}"
            found.append(
                Sweep(
                    subject_of(row, manifest),
                    setting + (f", within {figures.size(cap)}" if cap else ""),
                    tried,
                )
            )
    return found


def _batch(row: Row | None) -> str:
    return f"{row['batch_size']:,}" if row else ABSENT


def _point(row: Row | None) -> str:
    if not row or row["status"] != "ok":
        return str(row["status"]) if row else ABSENT
    memory = figures.size(row["peak_memory_bytes"]) if row["peak_memory_bytes"] else ABSENT
    return f"{figures.significant(row['throughput'])}, {memory}" + " (wrong numbers)" * (not trustworthy(row))
