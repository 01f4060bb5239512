"""How each cell changed from one run to another.

The runs' rounds are not paired, so intervals are Welch's. No interval from two runs can see how far the
machine drifted between them, so that of throughput is widened by an allowance. A speed-up is a ratio within
one run's rounds, and needs none.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ampbench.analysis import figures
from ampbench.analysis.builds import ABSENT
from ampbench.analysis.frames import ByCell, Row, rows
from ampbench.analysis.intervals import Estimate, round_ratios, unpaired_ratio
from ampbench.analysis.notes import trustworthy
from ampbench.analysis.timing import ACCELERATOR_METERS, HOST_METERS, round_throughputs
from ampbench.plan.cell import CONCURRENT, SEARCH, SPLIT
from ampbench.store.tables import StoredRun

CPU_DRIFT, ACCELERATOR_DRIFT = 15.0, 3.0  # percent
IDENTITY = ("workload", "framework", "environment", "mode", "precision", "stage", "place", "variant")
METERS = {title: name for name, title in (ACCELERATOR_METERS | HOST_METERS).items()}


@dataclass(frozen=True)
class Side:
    """One cell in one run, with its figures by round."""

    row: Row
    throughputs: list[float]
    speedups: list[float]
    memories: list[float]
    accelerator: bool


def sides(run: StoredRun, summary: pd.DataFrame) -> dict[str, Side]:
    """By what makes a cell the same in another run, which leaves out whatever a search chose."""
    blocks, workers, samples = ByCell(run.blocks), ByCell(run.workers), ByCell(run.telemetry)
    cells, found = {cell.cell_id: cell for cell in run.manifest.plan.cells}, {}
    table = {row["cell_id"]: row for row in rows(summary)}
    for name, row in table.items():
        cell = cells[name]
        if cell.stage in (SEARCH, SPLIT):
            continue
        own, baseline = (
            round_throughputs(blocks[each]) if table[each]["status"] == "ok" else {}
            for each in (name, cell.baseline_id)
        )
        memories: list[float] = []
        if meter := METERS.get(row["memory_meter"]):
            readings = (workers if meter in run.workers else samples)[name]
            memories = readings.groupby("round")[meter].max().dropna().tolist()
        chosen = [] if cell.stage not in ("", CONCURRENT) else [cell.batch_size, cell.options]
        key = json.dumps([*(row[each] for each in IDENTITY), cell.shape, *chosen], sort_keys=True)
        speedups = [] if cell.role == "baseline" else list(round_ratios(own, baseline).values())
        found[key] = Side(
            row, list(own.values()), speedups, memories, not run.manifest.plan.devices[cell.device].on_host
        )
    return found


def changes(
    base: dict[str, Side], new: dict[str, Side], drift: float | None, limit: float | None
) -> list[Row]:
    """`drift` and `limit` are percentages; with no limit, nothing trips."""
    return [_change(base.get(key), new.get(key), drift, limit) for key in base | new]


def _change(base: Side | None, new: Side | None, drift: float | None, limit: float | None) -> Row:
    known = new or base
    assert known
    row = {name: known.row[name] for name in (*IDENTITY, "batch_size", "shape", "options")}
    for name in (
        "status",
        "throughput",
        "speedup",
        "peak_memory_bytes",
        "engaged",
        "low_precision_share",
        "numerics",
    ):
        row |= {f"base_{name}": base and base.row[name], f"new_{name}": new and new.row[name]}
    throughput = speedup = memory = undrifted = Estimate()
    if drift is None:
        drift = ACCELERATOR_DRIFT if all(side.accelerator for side in (base, new) if side) else CPU_DRIFT
    if base and new:
        undrifted = unpaired_ratio(new.throughputs, base.throughputs)
        throughput = undrifted.widened(1 + drift / 100)
        speedup = unpaired_ratio(new.speedups, base.speedups)
        if base.row["memory_meter"] == new.row["memory_meter"]:
            memory = unpaired_ratio(new.memories, base.memories)
    row |= (
        throughput.named("throughput_ratio") | speedup.named("speedup_ratio") | memory.named("memory_ratio")
    )
    floor = 1 - (limit or 0) / 100
    verdict, reason = _fate(base, new) or _speed(throughput, undrifted, speedup, floor, drift)
    trips = limit is not None and verdict in ("vanished", "failed", "broken", "slower")
    return row | {"drift_percent": drift, "verdict": verdict, "reason": reason, "trips": trips}


def _fate(base: Side | None, new: Side | None) -> tuple[str, str] | None:
    """Whatever matters more than speed."""
    worked = base is not None and base.row["status"] == "ok"
    if new is None:
        return (
            ("vanished", "The new run has no such cell.") if worked else ("not run", "It ran in neither run.")
        )
    if new.row["status"] != "ok":
        newly = worked or (
            new.row["status"] != "unsupported" and (not base or base.row["status"] == "unsupported")
        )
        return "failed" if newly else "not run", f"{new.row['status']}: {new.row['reason']}"
    sound_before = base is None or not worked or trustworthy(base.row)
    if not trustworthy(new.row):
        reason = (
            new.row["numerics_reason"]
            if new.row["numerics"] == "broken"
            else "Its steps gave NaN or were skipped."
        )
        return "broken" if sound_before else "still broken", reason
    if base is None or not worked:
        return "new", "It did not run in the base run."
    if base.row["engaged"] and new.row["engaged"] is False:
        return "broken", f"It no longer runs in {new.row['precision']}."
    return None if sound_before else ("mended", "Its numbers were wrong in the base run.")


def _speed(
    throughput: Estimate, undrifted: Estimate, speedup: Estimate, floor: float, drift: float
) -> tuple[str, str]:
    if throughput.value is None:
        return "not timed", "A run has no timed round of it."
    if throughput.low is None or throughput.high is None or undrifted.high is None or undrifted.low is None:
        return "undecided", "One round gives no interval."
    if throughput.high < floor:
        return "slower", f"Throughput fell by at least {figures.percent(1 - throughput.high)}."
    # The baseline shows that the machine is not to blame. Alone, a lower speed-up may be a faster baseline.
    if speedup.high is not None and speedup.high < floor and undrifted.high < floor:
        return (
            "slower",
            f"It fell by at least {figures.percent(1 - speedup.high)} against its own baseline too.",
        )
    if throughput.low > 1:
        return "faster", f"Throughput rose by at least {figures.percent(throughput.low - 1)}."
    if throughput.low >= floor:
        return "within limit", f"Any slowdown is under {figures.percent(1 - throughput.low)}."
    if undrifted.high < floor or undrifted.low > 1:
        return (
            "undecided",
            f"The runs differ, but by no more than the {drift:g}% that the machine may have drifted.",
        )
    return (
        "undecided",
        f"No measurable change; a slowdown of up to {figures.percent(1 - throughput.low)} cannot "
        "be ruled out.",
    )


def differences(base: StoredRun, new: StoredRun) -> list[list[str]]:
    """Each fact that differs, with its value in either run."""
    before, after = dict(_facts(base)), dict(_facts(new))
    shared = {name for name in base.manifest.environments if name in new.manifest.environments}
    lines = [[name, before.get(name, ABSENT), after.get(name, ABSENT)] for name in before | after]
    lone = tuple(f"{name}: " for name in {*base.manifest.environments, *new.manifest.environments} - shared)
    unequal = [line for line in lines if line[1] != line[2] and not line[0].startswith(lone)]
    # Packages that only one side has are many and seldom matter, and a long list is cut.
    return sorted(unequal, key=lambda line: ": package " in line[0] and ABSENT in line[1:])


def _facts(run: StoredRun) -> Iterator[tuple[str, str]]:
    manifest = run.manifest
    hardware: dict[str, set[str]] = {}
    devices = ({"device": device.name, **device.facts} for device in manifest.plan.devices.values())
    for facts in (manifest.machine, *manifest.nodes, *devices):
        for name, value in facts.items():
            hardware.setdefault(name, set()).add(value)
    yield from ((name, "; ".join(sorted(values))) for name, values in hardware.items())
    yield from {
        "ampbench": manifest.ampbench_version,
        "seconds a round": f"{manifest.plan.seconds:g}",
        "schedule": manifest.plan.schedule,
        "workers start": "forked, which lowers host RSS" if manifest.plan.fork else "afresh",
    }.items()
    yield "real images", str(manifest.plan.images["images"]) if manifest.plan.images else "none"
    yield from (
        (f"digest of {name.rpartition('/')[2]}", digest[:12])
        for name, digest in manifest.plan.file_digests.items()
    )
    for name, environment in manifest.environments.items():
        yield from ((f"{name}: {fact}", value) for fact, value in environment.build.items())
    settings = run.workers.reindex(columns=["cell_id", "settings"]).dropna()
    names = {cell.cell_id: cell.environment for cell in manifest.plan.cells}
    for cell_id, values in settings.itertuples(index=False):
        yield from [(f"{names[cell_id]}: threads", values["threads"])] if "threads" in values else []
    for name, environment in manifest.environments.items():
        yield from (
            (f"{name}: package {package.replace('_', '-')}", value)
            for package, value in sorted(environment.packages.items())
        )
