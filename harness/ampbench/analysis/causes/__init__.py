"""Why is it no faster? Each rule reads one cell's case, and names a cause or nothing."""

from dataclasses import asdict

from ampbench.analysis.causes import arithmetic, feeding, hints
from ampbench.analysis.causes.case import Case, Cause
from ampbench.analysis.causes.communication import communication_bound
from ampbench.analysis.causes.spill import memory_spill, spilled_bytes
from ampbench.analysis.experiments import PASSES, Trials
from ampbench.analysis.frames import ByCell, Row, records
from ampbench.plan.cell import CONCURRENT, SEARCH, SPLIT, Cell
from ampbench.store.tables import StoredRun

LOADER_SETS_THE_PACE = 0.85
ANY_CELL = (feeding.input_bound, feeding.host_bound, feeding.contended, feeding.throttled)
AMP_CELL = (
    arithmetic.not_engaged,
    arithmetic.no_fast_path,
    arithmetic.slow_operator,
    arithmetic.little_matmul,
    arithmetic.misaligned,
    arithmetic.tf32_baseline,
    arithmetic.memory_not_activations,
)


def add_causes(
    run: StoredRun, ran: list[Cell], found: dict[str, Row], throughputs: dict[str, dict[int, float]]
) -> None:
    plan, experiments = run.manifest.plan, ByCell(run.experiments)
    audits = {audit["cell_id"]: audit for audit in records(run.audits)}
    trials = {
        cell.cell_id: Trials(
            found[cell.cell_id],
            records(experiments[cell.cell_id]) if plan.experiments and not cell.devices else [],
            throughputs[cell.cell_id],
            plan.devices[cell.device].accelerator,
        )
        for cell in ran
    }
    for cell in ran:
        if spilled := spilled_bytes(found[cell.cell_id], plan.devices[cell.device]):
            found[cell.cell_id]["spilled_bytes"] = spilled
    for cell in (
        cell for cell in ran if cell.stage not in (SEARCH, SPLIT, CONCURRENT) and throughputs[cell.cell_id]
    ):
        row, device, own = found[cell.cell_id], plan.devices[cell.device], trials[cell.cell_id]
        baseline = None if cell.role == "baseline" else trials.get(cell.baseline_id)
        cores = int(run.manifest.machine_of(cell)["cores"])
        audit, caveat = audits.get(cell.cell_id, {}), device.caveats.get(cell.format)
        compressed = [found[each.cell_id] for each in ran if each.uncompressed_id == cell.cell_id]
        case = Case(own, baseline, audit, device, cores, caveat, compressed)
        if row.get("macs"):
            row["achieved_flops"] = 2 * PASSES[cell.mode] * row["macs"] * row["throughput"]
        if experimented := plan.experiments and not cell.devices:
            row |= own.columns()
        row["causes"] = [asdict(cause) for cause in _ranked(case, experimented)]


def _ranked(case: Case, experimented: bool) -> list[Cause]:
    causes = [] if case.trials.each("cached_throughput") else list(hints.suggested(case))
    causes += filter(None, [communication_bound(case), memory_spill(case)])
    if experimented:
        rules = (*ANY_CELL, *AMP_CELL) if case.amp else ANY_CELL
        tested = [cause for rule in rules if (cause := rule(case))]
        causes = tested + [cause for cause in causes if cause.id not in {each.id for each in tested}]
    # While the step waits for a loader that works ahead, no other remedy gains anything. And until AMP
    # engages, what else it would meet is beside the point.
    alone = case.trials.typical("loader_throughput")
    masking = bool(alone and case.row["throughput"] >= LOADER_SETS_THE_PACE * alone)
    leading = ["not-engaged", "memory-spill"]
    if masking:
        leading.append("input-bound")
    return sorted(
        causes, key=lambda cause: (not cause.confirmed, cause.id not in leading, -(cause.seconds or 0))
    )
