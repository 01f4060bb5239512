"""How each cell changed from one run to another.

The runs' rounds are not paired, so intervals are Welch's. No interval from two runs can see how far the
machine drifted between them, so that of throughput is widened by an allowance. A speed-up is a ratio within
one run's rounds, and needs none.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ampbench.analysis.estimate import UNKNOWN, Estimate, round_ratios, unpaired_ratio
from ampbench.analysis.findings.finding import SEVERITY
from ampbench.analysis.readings import ACCELERATOR_METERS, HOST_METERS
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.store.stored_run import StoredRun

NOTABLE_MEMORY = 10.0  # percent
CPU_DRIFT, ACCELERATOR_DRIFT = 15.0, 3.0  # percent
METERS = {title: name for name, title in (ACCELERATOR_METERS | HOST_METERS).items()}


class Side(NamedTuple):
    """One cell in one run, with its figures by round."""

    result: CellResult | None = None  # None if the run does not have it
    throughputs: Sequence[float] = ()
    speedups: Sequence[float] = ()
    memories: Sequence[float] = ()
    on_host: bool = False


class Judgement(NamedTuple):
    verdict: str
    grounds: str  # an id, which the report puts into words
    bound: float = 0  # the share by which the speed changed, at least or at most


@dataclass(frozen=True)
class Change:
    result: CellResult = field(repr=False)  # the new run's, if it has the cell
    base: CellResult | None = field(repr=False)
    new: CellResult | None = field(repr=False)
    throughput_ratio: Estimate
    speedup_ratio: Estimate
    memory_ratio: Estimate
    drift_percent: float
    judgement: Judgement = field(repr=False)
    trips: bool = field(repr=False)
    memory_grew: bool = field(repr=False)
    numerics_worsened: bool = field(repr=False)


class Gates(NamedTuple):
    """What trips. The limits are percentages, and None trips on nothing."""

    slower: float | None = None
    memory: float | None = None
    numerics: bool = False


def changes(base: Analysis, new: Analysis, drift: float | None, gates: Gates) -> list[Change]:
    before, after = _sides(base), _sides(new)
    return [_change(before.get(key, Side()), after.get(key, Side()), drift, gates) for key in before | after]


def _sides(analysis: Analysis) -> dict[str, Side]:
    """The key is what makes a cell the same in another run, and leaves out whatever a search chose."""
    found = {}
    for result in (result for result in analysis.results.values() if not result.cell.is_supporting):
        cell, own = result.cell, result.timing.by_round
        work = [cell.workload, cell.environment, cell.mode, cell.label, cell.stage, cell.shape]
        asked = [] if cell.chosen_as else [cell.batch_size, cell.options]
        baseline = {} if cell.role == "baseline" else analysis.results[cell.baseline_id].timing.by_round
        speedups = list(round_ratios(own, baseline).values())
        on_host = analysis.plan.devices[cell.device].on_host
        key = json.dumps([work, asked, result.location.place], sort_keys=True)
        found[key] = Side(result, list(own.values()), speedups, _memories(analysis.run, result), on_host)
    return found


def _memories(run: StoredRun, result: CellResult) -> list[float]:
    """Each round's peak comes from the worker if it reads that meter, and else from the samples."""
    if not (meter := METERS.get(result.readings.memory_meter or "")):
        return []
    readings = run.workers[run.workers["cell_id"] == result.cell.cell_id]
    if meter not in readings or readings[meter].isna().all():
        readings = run.samples_of(result.cell.cell_id)
    return list(readings.groupby("round")[meter].max().dropna())


def _change(base: Side, new: Side, drift: float | None, gates: Gates) -> Change:
    before, after, known = base.result, new.result, new.result or base.result
    assert known
    if drift is None:
        drift = CPU_DRIFT if base.on_host or new.on_host else ACCELERATOR_DRIFT
    undrifted = unpaired_ratio(new.throughputs, base.throughputs)
    speedup = unpaired_ratio(new.speedups, base.speedups)
    throughput, floor = undrifted.widened(1 + drift / 100), 1 - (gates.slower or 0) / 100
    judgement = _fate(before, after) or _speed(throughput, undrifted, speedup, floor)
    one_meter = before and after and before.readings.memory_meter == after.readings.memory_meter
    memory = unpaired_ratio(new.memories, base.memories) if one_meter else UNKNOWN
    # A peak hardly varies, so one round's is taken as it is.
    least = memory.low if memory.has_interval else memory.value
    grew = least > 1 + (NOTABLE_MEMORY if gates.memory is None else gates.memory) / 100
    was, now = (result.verdict.numerics if result else None for result in (before, after))
    worse = bool(was and now and SEVERITY.index(now) < SEVERITY.index(was))
    trips = (
        (gates.slower is not None and judgement.verdict in ("vanished", "failed", "broken", "slower"))
        or (gates.memory is not None and grew)
        or (gates.numerics and (worse or judgement.verdict == "failed"))
    )
    return Change(known, before, after, throughput, speedup, memory, drift, judgement, trips, grew, worse)


def _fate(base: CellResult | None, new: CellResult | None) -> Judgement | None:
    """Finds whatever matters more than speed."""
    worked = base if base and base.ran else None
    if new is None:
        return Judgement("vanished", "absent") if worked else Judgement("not run", "never-ran")
    if not new.ran:
        was_untried = not base or base.outcome.status == "unsupported"
        newly = worked or (new.outcome.status != "unsupported" and was_untried)
        return Judgement("failed" if newly else "not run", "outcome")
    if not new.trustworthy:
        verdict = "still broken" if worked and not worked.trustworthy else "broken"
        return Judgement(verdict, "numerics" if new.verdict.is_broken else "bad-steps")
    if not worked:
        return Judgement("new", "first-run")
    # A run up to format 4 is called engaged even where XLA widened its products.
    if worked.engagement.engaged and not worked.engagement.upcast_share and new.did_not_engage:
        return Judgement("broken", "not-engaged")
    return None if worked.trustworthy else Judgement("mended", "was-wrong")


def _speed(throughput: Estimate, undrifted: Estimate, speedup: Estimate, floor: float) -> Judgement:
    if not throughput:
        return Judgement("not timed", "no-rounds")
    if not throughput.has_interval:
        return Judgement("undecided", "one-round")
    if throughput.is_below(floor):
        return Judgement("slower", "throughput-fell", 1 - throughput.high)
    # The baseline shows that the machine is not to blame. Alone, a lower speed-up may be a faster baseline.
    if speedup.is_below(floor) and undrifted.is_below(floor):
        return Judgement("slower", "speedup-fell", 1 - speedup.high)
    if throughput.is_clear_gain:
        return Judgement("faster", "throughput-rose", throughput.low - 1)
    if throughput.low >= floor:
        return Judgement("within limit", "bounded", 1 - throughput.low)
    differ = undrifted.is_below(floor) or undrifted.is_clear_gain
    return Judgement("undecided", "drift" if differ else "noise", 1 - throughput.low)
