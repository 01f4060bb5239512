"""The tables of a search: a sweep's batch sizes, the paths that --tuned tried, or `tune`'s layers."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ampbench.analysis import figures, recipes
from ampbench.analysis.answer import place_of, subject_of
from ampbench.analysis.batches import Curve, curves
from ampbench.analysis.frames import Row, records, rows
from ampbench.analysis.notes import trustworthy
from ampbench.plan.cell import SEARCH
from ampbench.report.columns import ABSENT
from ampbench.report.console import Grid
from ampbench.store.manifest import Manifest
from ampbench.store.tables import StoredRun


class Search(NamedTuple):
    subject: str
    setting: str
    tried: Grid
    limits: Grid | None = None
    curves: Sequence[Curve] = ()


def searches(summary: pd.DataFrame, run: StoredRun) -> list[Search]:
    manifest = run.manifest
    if manifest.plan.study == "tune":
        return [] if run.evaluations.empty else [_layers(rows(summary)[0], run)]
    if manifest.plan.study == "sweep":
        tried = ([curve for curve in series if curve.tried] for series in curves(summary).values())
        return [_sweep(series, manifest) for series in tried if series]
    trials: dict[str, list[Row]] = {}
    for row in rows(summary[(summary["stage"] == SEARCH) & (summary["variant"] != "")]):
        trials.setdefault(row["series"], []).append(row)
    return [_tuning(series, manifest) for series in trials.values()]


def _sweep(found: list[Curve], manifest: Manifest) -> Search:
    by_batch = [{row["planned_batch"]: row for row in curve.tried} for curve in found]
    points = [
        [f"{batch:,}", *(_point(tried.get(batch)) for tried in by_batch)]
        for batch in sorted({batch for tried in by_batch for batch in tried})
    ]
    limits = [[curve.precision, _batch(curve.fastest), _batch(curve.largest), curve.limit] for curve in found]
    row, cap = found[0].tried[0], manifest.plan.memory_cap
    return Search(
        subject_of(row, manifest),
        f"one round at each batch size, on {place_of(row, manifest)}"
        + (f", within {figures.size(cap)}" if cap else ""),
        Grid(["Batch", *(f"{curve.precision}: samples/s, memory" for curve in found)], points),
        Grid(["Precision", "Fastest batch", "Largest that ran", "Beyond it"], limits),
        found,
    )


def _tuning(trials: list[Row], manifest: Manifest) -> Search:
    order = list(dict.fromkeys(row["precision"] for row in trials))
    lines = [
        [
            row["precision"],
            row["variant"],
            figures.times(row["speedup"])
            if row["speedup"]
            else textwrap.shorten(f"{row['status']}: {row['reason']}", 90),
            "kept" if row["kept"] else "",
        ]
        for row in sorted(trials, key=lambda row: order.index(row["precision"]))
    ]
    grid = Grid(["Precision", "Tried", "Over the best so far", ""], lines)
    return Search(subject_of(trials[0], manifest), "the search, with one round a trial", grid)


def _layers(row: Row, run: StoredRun) -> Search:
    def outcome(step: Row) -> str:
        if "gain" in step:
            return f"{figures.times(step['gain'])} the speed"
        error = f"error {step['error']:.2g}" if "error" in step else "NaN or infinity"
        return f"{error}, {'passes' if step['passes'] else 'fails'}"

    found = recipes.result(run)
    lines = [
        [
            str(step["number"]),
            textwrap.shorten(", ".join(step["kept"]) or "none", 70, placeholder=" ..."),
            figures.percent(step["coverage"]),
            outcome(step),
        ]
        for step in records(run.evaluations)
    ]
    kept = [
        [name, figures.percent(share)]
        for name, share in zip(found["kept_fp32"] or (), found["kept_shares"] or (), strict=True)
    ]
    return Search(
        subject_of(row, run.manifest),
        f"the search, to a tolerance of {found['tolerance']:g}",
        Grid(["Evaluation", "In fp32", "Coverage", "Outcome"], lines),
        Grid(["Kept in fp32", "Share of the arithmetic"], kept) if kept else None,
    )


def _batch(row: Row | None) -> str:
    return f"{row['batch_size']:,}" if row else ABSENT


def _point(row: Row | None) -> str:
    if not row or row["status"] != "ok":
        return str(row["status"]) if row else ABSENT
    memory = figures.size(row["peak_memory_bytes"]) if row["peak_memory_bytes"] else ABSENT
    return f"{figures.significant(row['throughput'])}, {memory}" + " (wrong numbers)" * (not trustworthy(row))
