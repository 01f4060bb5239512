"""How each cell changed from one run to another.

The runs' rounds are not paired, so intervals are Welch's. No interval from two runs can see how far the
machine drifted between them, so that of throughput is widened by an allowance. A speed-up is a ratio within
one run's rounds, and needs none.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ampbench.analysis.estimate import UNKNOWN, Estimate, round_ratios, unpaired_ratio
from ampbench.analysis.findings.finding import SEVERITY
from ampbench.analysis.readings import ACCELERATOR_METERS, HOST_METERS
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.figures import percent
from ampbench.plan.cell import CONCURRENT
from ampbench.store.record_types import WorkerRecord
from ampbench.store.stored_run import StoredRun

ABSENT = "absent"
NOTABLE_MEMORY = 10.0  # percent
CPU_DRIFT, ACCELERATOR_DRIFT = 15.0, 3.0  # percent
METERS = {title: name for name, title in (ACCELERATOR_METERS | HOST_METERS).items()}


class Side(NamedTuple):
    """One cell in one run, with its figures by round."""

    result: CellResult
    throughputs: list[float]
    speedups: list[float]
    memories: list[float]
    accelerator: bool


@dataclass(frozen=True)
class Change:
    result: CellResult = field(repr=False)  # the new run's, if it has the cell
    base: CellResult | None = field(repr=False)
    new: CellResult | None = field(repr=False)
    throughput_ratio: Estimate
    speedup_ratio: Estimate
    memory_ratio: Estimate
    drift_percent: float
    verdict: str
    reason: str
    trips: bool
    regressions: list[str] = field(default_factory=list)  # in memory and numerics, whatever the verdict


class Gates(NamedTuple):
    """What trips. The limits are percentages, and None trips on nothing."""

    slower: float | None = None
    memory: float | None = None
    numerics: bool = False


def changes(base: Analysis, new: Analysis, drift: float | None, gates: Gates) -> list[Change]:
    before, after = _sides(base), _sides(new)
    return [_change(before.get(key), after.get(key), drift, gates) for key in before | after]


def _sides(analysis: Analysis) -> dict[str, Side]:
    """By what makes a cell the same in another run, which leaves out whatever a search chose."""
    found, run = {}, analysis.run
    for result in (result for result in analysis.results.values() if not result.cell.is_supporting):
        cell, own = result.cell, result.timing.by_round
        memories: list[float] = []
        if meter := METERS.get(result.readings.memory_meter or ""):
            readings = run.workers[run.workers["cell_id"] == cell.cell_id] if meter in run.workers else None
            readings = (
                run.samples_of(cell.cell_id) if readings is None or readings[meter].isna().all() else readings
            )
            memories = readings.groupby("round")[meter].max().dropna().tolist()
        identity = (
            cell.workload,
            cell.environment,
            cell.mode,
            cell.label,
            cell.stage,
            result.location.place,
            cell.shape,
        )
        asked = [cell.batch_size, cell.options] if cell.stage in ("", CONCURRENT) else []
        ratios = (
            {}
            if cell.role == "baseline"
            else round_ratios(own, analysis.results[cell.baseline_id].timing.by_round)
        )
        on_card = not analysis.plan.devices[cell.device].on_host
        side = Side(result, list(own.values()), list(ratios.values()), memories, on_card)
        found[json.dumps([*identity, *asked], sort_keys=True)] = side
    return found


def _change(base: Side | None, new: Side | None, drift: float | None, gates: Gates) -> Change:
    known, limit = new or base, gates.slower
    assert known
    throughput = speedup = memory = undrifted = UNKNOWN
    if drift is None:
        drift = ACCELERATOR_DRIFT if all(side.accelerator for side in (base, new) if side) else CPU_DRIFT
    if base and new:
        undrifted = unpaired_ratio(new.throughputs, base.throughputs)
        throughput = undrifted.widened(1 + drift / 100)
        speedup = unpaired_ratio(new.speedups, base.speedups)
        if base.result.readings.memory_meter == new.result.readings.memory_meter:
            memory = unpaired_ratio(new.memories, base.memories)
    before, after = (side.result if side else None for side in (base, new))
    verdict, reason = _fate(before, after) or _speed(
        throughput, undrifted, speedup, 1 - (limit or 0) / 100, drift
    )
    trips = limit is not None and verdict in ("vanished", "failed", "broken", "slower")
    grew, worse = _more_memory(memory, gates.memory), _worse_numerics(before, after)
    trips |= bool((grew and gates.memory is not None) or (gates.numerics and (worse or verdict == "failed")))
    regressions = list(filter(None, [grew, worse if verdict != "broken" else None]))
    return Change(
        known.result, before, after, throughput, speedup, memory, drift, verdict, reason, trips, regressions
    )


def _more_memory(ratio: Estimate, limit: float | None) -> str | None:
    """A peak hardly varies, so one round's is taken as it is."""
    least = ratio.low if ratio.has_interval else ratio.value
    grew = least > 1 + (NOTABLE_MEMORY if limit is None else limit) / 100
    return f"Memory rose by {percent(ratio.value - 1)}." if grew else None


def _worse_numerics(base: CellResult | None, new: CellResult | None) -> str | None:
    before, after = (side.verdict.numerics if side else None for side in (base, new))
    if not new or not before or not after or SEVERITY.index(after) >= SEVERITY.index(before):
        return None
    return f"The numerics went from {before} to {after}."


def _fate(base: CellResult | None, new: CellResult | None) -> tuple[str, str] | None:
    """Whatever matters more than speed."""
    worked = base is not None and base.ran
    if new is None:
        return (
            ("vanished", "The new run does not have this configuration.")
            if worked
            else ("not run", "It ran in neither run.")
        )
    if not new.ran:
        was_untried = not base or base.outcome.status == "unsupported"
        newly = worked or (new.outcome.status != "unsupported" and was_untried)
        return "failed" if newly else "not run", f"{new.outcome.status}: {new.outcome.reason}"
    sound_before = base is None or not worked or base.trustworthy
    if not new.trustworthy:
        reason = "Its numbers are broken." if new.verdict.is_broken else "Its steps gave NaN or were skipped."
        return "broken" if sound_before else "still broken", str(reason)
    if base is None or not worked:
        return "new", "It did not run in the base run."
    if base.engagement.engaged and new.did_not_engage:
        return "broken", f"It no longer runs in {new.cell.precision}."
    return None if sound_before else ("mended", "Its numbers were wrong in the base run.")


def _speed(
    throughput: Estimate, undrifted: Estimate, speedup: Estimate, floor: float, drift: float
) -> tuple[str, str]:
    if not throughput:
        return "not timed", "A run has no timed round of it."
    if not throughput.has_interval:
        return "undecided", "One round gives no interval."
    if throughput.is_below(floor):
        return "slower", f"Throughput fell by at least {percent(1 - throughput.high)}."
    # The baseline shows that the machine is not to blame. Alone, a lower speed-up may be a faster baseline.
    if speedup.is_below(floor) and undrifted.is_below(floor):
        return "slower", f"It fell by at least {percent(1 - speedup.high)} against its own baseline too."
    if throughput.is_clear_gain:
        return "faster", f"Throughput rose by at least {percent(throughput.low - 1)}."
    if throughput.low >= floor:
        return "within limit", f"Any slowdown is under {percent(1 - throughput.low)}."
    if undrifted.is_below(floor) or undrifted.is_clear_gain:
        return (
            "undecided",
            f"The runs differ, but by no more than the {drift:g}% that the machine may have drifted.",
        )
    return (
        "undecided",
        f"The runs are too noisy to tell, and a slowdown of up to {percent(1 - throughput.low)} cannot be "
        "ruled out.",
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
    yield "real images", str(manifest.plan.images.images) if manifest.plan.images else "none"
    yield from (
        (f"digest of {name.rpartition('/')[2]}", digest[:12])
        for name, digest in manifest.plan.file_digests.items()
        if digest
    )
    for name, environment in manifest.environments.items():
        yield from ((f"{name}: {fact}", value) for fact, value in environment.build.items())
    for cell_id, workers in run.by_cell("worker", WorkerRecord).items():
        threads = (worker.settings["threads"] for worker in workers if "threads" in worker.settings)
        yield from ((f"{manifest.plan.cell[cell_id].environment}: threads", count) for count in threads)
    for name, environment in manifest.environments.items():
        yield from (
            (f"{name}: package {package.replace('_', '-')}", value)
            for package, value in sorted(environment.packages.items())
        )
