"""The summary's columns for a cell with several workers, from the phases of its own rounds."""

from collections.abc import Mapping
from statistics import geometric_mean as centre
from statistics import median

import pandas as pd

from ampbench.analysis.figures import percent
from ampbench.analysis.frames import ByCell, Row, records
from ampbench.analysis.intervals import CONFIDENCE, Estimate, geometric_mean, paired_ratio
from ampbench.analysis.places import work_of
from ampbench.analysis.timing import round_throughputs
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.ranks import ALONE, APART
from ampbench.store.records import AUDIT
from ampbench.store.tables import StoredRun

# Rounding alone stays far under the first. Past it, gradients are underflowing on the wire.
DRIFTING_ERROR, BROKEN_ERROR = 0.05, 0.5
ByRound = dict[int, float]


def add_teams(
    run: StoredRun, ran: list[Cell], found: dict[str, Row], throughputs: Mapping[str, ByRound]
) -> None:
    plan = run.manifest.plan
    blocks, paces, workers, experiments = map(ByCell, (run.blocks, run.paces, run.workers, run.experiments))
    for cell in (cell for cell in ran if cell.devices and throughputs[cell.cell_id]):
        name, row = cell.cell_id, found[cell.cell_id]
        alone, apart = (_by_rank(paces[name][paces[name]["phase"] == phase]) for phase in (ALONE, APART))
        if cell.ranks == 1:
            row |= _concurrency(cell, plan, throughputs[name], _by_rank(blocks[name]), alone)
            _inherit_audits(
                row,
                [found[each.cell_id] for each in ran if not each.devices and work_of(each) == work_of(cell)],
            )
            continue
        row |= _scaling(cell, plan, throughputs[name], apart, alone[0])
        row |= {key: workers[name][key].max() for key in ("comm_bytes", "comm_bytes_saved")}
        uncompressed = throughputs.get(cell.uncompressed_id or "", {})
        row |= paired_ratio(throughputs[name], uncompressed, plan.confidence).named("comm_speedup")
        for audit in records(experiments[name][experiments[name]["round"] == AUDIT]):
            row |= _exchange(audit, row)


def _by_rank(blocks: pd.DataFrame) -> dict[int, ByRound]:
    return {int(rank): round_throughputs(own) for rank, own in blocks.groupby("rank")}


def _member(cell: Cell, plan: Plan, rank: int, pace: ByRound) -> Row:
    node = cell.nodes[rank * len(cell.nodes) // len(cell.devices)] if cell.nodes else None
    device = plan.devices_of(cell)[rank]
    return {
        "rank": rank,
        "node": node,
        "device": device.id,
        "name": device.name,
        "throughput": centre(pace.values()),
    }


def _shortfall(ratio: Estimate) -> Estimate:
    return Estimate(*(None if each is None else 1 - each for each in (ratio.value, ratio.high, ratio.low)))


def _concurrency(
    cell: Cell, plan: Plan, total: ByRound, together: dict[int, ByRound], alone: dict[int, ByRound]
) -> Row:
    members = [
        _member(cell, plan, rank, pace)
        | {"alone_throughput": centre(alone[rank].values())}
        | _shortfall(paired_ratio(pace, alone[rank], plan.confidence)).named("loss")
        for rank, pace in together.items()
    ]
    separately = {number: sum(each[number] for each in alone.values()) for number in total}
    return {"members": members} | paired_ratio(total, separately, plan.confidence).named("scaling_efficiency")


def _scaling(cell: Cell, plan: Plan, joined: ByRound, apart: dict[int, ByRound], alone: ByRound) -> Row:
    ideal = {number: cell.ranks * speed for number, speed in alone.items()}
    # Ranks wait for the slowest whatever they send, so that wait is not counted as communication.
    silent = {number: cell.ranks * min(each[number] for each in apart.values()) for number in joined}
    share = _shortfall(paired_ratio(joined, silent, plan.confidence))
    slowest = min(apart, key=lambda rank: centre(apart[rank].values()))
    lags = [
        median(pace[number] for rank, pace in apart.items() if rank != slowest) / speed
        for number, speed in apart[slowest].items()
    ]
    return {
        "members": [_member(cell, plan, rank, pace) for rank, pace in apart.items()],
        "single_throughput": centre(alone.values()),
        "silent_throughput": centre(silent.values()),
        **paired_ratio(joined, ideal, plan.confidence).named("scaling_efficiency"),
        **Estimate(*(each and max(each, 0.0) for each in share)).named("comm_share"),
        "least_comm_share": min(1 - joined[number] / silent[number] for number in joined),
        "slowest_rank": slowest,
        # Some rank is always last, so the interval allows for its having been picked out of many.
        **geometric_mean(lags, 1 - (1 - CONFIDENCE) / cell.ranks).named("slowest_lag"),
    }


def _exchange(audit: Row, row: Row) -> Row:
    error, found = audit.get("comm_error"), {"comm_error": audit.get("comm_error")}
    sent = f"The gradients, once averaged in {row['comm_precision']},"
    if row.get("numerics") == "broken":
        return found
    if audit.get("comm_finite") is False:
        return found | {"numerics": "broken", "numerics_reason": f"{sent} overflow."}
    if error is not None and error > DRIFTING_ERROR:
        verdict = "broken" if error > BROKEN_ERROR else "drift"
        return found | {
            "numerics": verdict,
            "numerics_reason": f"{sent} are {percent(error)} off the ranks' exact mean.",
        }
    if error is None and row.get("numerics") == "ok":
        cause = audit["failures"].get("gradients", "No step gave finite gradients other than zero.")
        return {
            "numerics": "inconclusive",
            "numerics_reason": f"The ranks' gradients could not be checked. {cause}",
        }
    return found


def _inherit_audits(row: Row, singly: list[Row]) -> None:
    """The same model was audited on each device."""
    for verdict in ("drift", "broken"):
        for each in (each for each in singly if each.get("numerics") == verdict):
            row |= {name: each[name] for name in ("numerics", "numerics_reason")}
    for each in (each for each in singly if each.get("engaged") is False):
        row |= {
            name: each.get(name)
            for name in ("engaged", "low_precision_share", "stray_low_precision_share", "fp32_layers")
        }
