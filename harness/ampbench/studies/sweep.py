"""`ampbench sweep`: searches batch sizes with one round each, then measures the best ones afresh."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ampbench.errors import UsageError
from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.planner import check_size, make_plan
from ampbench.plan.readers import MAX_BATCH_SIZE
from ampbench.plan.request import Request

if TYPE_CHECKING:
    from ampbench.analysis.batches import Curve

FIRST_SHARE = 4  # the search starts at the usual batch size over this
SLOWEST_STEP_SECONDS = 5.0
RESOLUTION = 1 / 8  # of the largest batch that fits
EQUAL, BEST = "equal batch", "best batch"


def plan_sweep(request: Request) -> Plan:
    plan = make_plan(request.changed(batch_size=None, schedule="alone"), for_speed=True)
    device = plan.devices[plan.cells[0].device]
    if device.accelerator and request.memory_cap:
        raise UsageError(f"--memory-cap is for the CPU. On {device.id} the card's own memory is the limit.")
    cells = [
        cell
        for usual in plan.comparisons().values()
        for batch in sorted(request.batch_size or [max(2, usual[0].batch_size // FIRST_SHARE)])
        for cell in _point(
            [replace(cell, series=cell.comparison_id.rpartition("-b")[0]) for cell in usual], batch
        )
    ]
    check_size(len(cells))
    return replace(
        plan,
        cells=tuple(cells),
        study="sweep",
        study_options={"searching": not request.batch_size},
        memory_cap=None if device.accelerator else request.memory_cap or device.memory_bytes // 2,
        growing=True,
    )


def extend(plan: Plan, folder: Path) -> Plan:
    from ampbench.analysis.batches import curves
    from ampbench.analysis.summary import summarise
    from ampbench.store.tables import read_run

    templates: dict[str, list[Cell]] = {}
    for cells in plan.comparisons().values():
        templates.setdefault(cells[0].series, cells)
    found = curves(summarise(read_run(folder)))
    more: list[Cell] = []
    for series, template in templates.items() if plan.study_options["searching"] else ():
        if wanted := [batch for curve in found[series] if (batch := next_batch(curve))]:
            batch = min(wanted)
            running = {curve.precision for curve in found[series] if curve.fits(batch) and next_batch(curve)}
            more += _point(_only(template, running), batch)
    check_size(len(plan.cells) + len(more))
    if more:
        return replace(plan, cells=(*plan.cells, *more))
    finals = [cell for series, template in templates.items() for cell in _finals(template, found[series])]
    return replace(plan, cells=(*plan.cells, *finals), growing=False)


def next_batch(curve: "Curve") -> int | None:
    """Doubles until something stops it; after running out of memory, narrows the gap."""
    largest, failure = curve.largest, curve.first_failure
    if failure:
        low, high = largest["batch_size"] if largest else 0, failure["batch_size"]
        if failure["status"] != "oom" or high - low <= max(1, low * RESOLUTION):
            return None
        step = 8 if low >= 64 else 1
        return int((low + high) // 2 // step * step)
    if not largest or curve.ignores_batch_size or 2 * largest["step_seconds"] > SLOWEST_STEP_SECONDS:
        return None
    return int(2 * largest["batch_size"]) if 2 * largest["batch_size"] <= MAX_BATCH_SIZE else None


def _only(template: list[Cell], precisions: set[str]) -> list[Cell]:
    """A baseline that is past its limit stays, untried, so that no other cell takes its place."""
    baseline, *others = template
    if baseline.precision not in precisions:
        baseline = replace(baseline, unsupported="Not tried, since its search had ended at a smaller batch.")
    return [baseline, *(cell for cell in others if cell.precision in precisions)]


def _point(template: list[Cell], batch: int) -> list[Cell]:
    cells = [replace(cell, batch_size=batch, stage=SEARCH) for cell in template if cell.role != "control"]
    return regrouped(cells, f"{cells[0].series}-b{batch}")


def _finals(template: list[Cell], curves: "list[Curve]") -> list[Cell]:
    """The fastest of several noisy figures is too high, so the search's own are not the answer."""
    fastest = {curve.precision: curve.fastest["planned_batch"] for curve in curves if curve.fastest}
    cells = [cell for cell in template if cell.precision in fastest]
    if not cells or cells[0].role != "baseline":
        return []
    smallest = min(cells[0].batch_size, *fastest.values())
    cells = [replace(cell, audit_batch_size=smallest) for cell in cells]
    series, equal = cells[0].series, fastest[cells[0].precision]
    fitting = {curve.precision for curve in curves if curve.fastest and curve.fits(equal)}
    at_equal = [replace(cell, batch_size=equal, stage=EQUAL) for cell in cells if cell.precision in fitting]
    at_best = [replace(cell, batch_size=fastest[cell.precision], stage=BEST) for cell in cells]
    finals = regrouped(at_equal, f"{series}-equal")
    return finals + (regrouped(at_best, f"{series}-best") if set(fastest.values()) != {equal} else [])
