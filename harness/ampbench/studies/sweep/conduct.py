"""Chooses a sweep's batch sizes, from what the sizes before them gave."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ampbench.errors import UsageError
from ampbench.options.declared.work import BATCH_SIZE, MAX_BATCH_SIZE
from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.placement import check_one_device
from ampbench.plan.planner import check_size, make_plan
from ampbench.runner.procedure import Procedure
from ampbench.studies.sweep import MEMORY_CAP

if TYPE_CHECKING:
    from ampbench.studies.sweep.results import Curve

FIRST_SHARE = 4  # the search starts at the usual batch size over this
SLOWEST_STEP_SECONDS = 5.0
RESOLUTION = 1 / 8  # of the largest batch that fits
EQUAL, BEST = "equal batch", "best batch"


class SweepProcedure(Procedure):
    def plan(self) -> Plan:
        request, sizes, cells = self.request, self.request[BATCH_SIZE], []
        check_one_device("sweep", request)
        plan = make_plan(request.changed(batch_size=None), for_speed=True)
        device, cap = plan.devices[plan.cells[0].device], request[MEMORY_CAP]
        if device.accelerator and cap:
            raise UsageError(
                f"--memory-cap is for the CPU. On {device.id} the card's own memory is the limit."
            )
        for name, usual in plan.comparisons().items():
            for batch in sorted(sizes or [max(2, usual[0].batch_size // FIRST_SHARE)]):
                cells += _point([replace(cell, series=name.rpartition("-b")[0]) for cell in usual], batch)
        check_size(len(cells))
        cap = None if device.accelerator else cap or device.memory_bytes // 2
        options = {"searching": not sizes}
        return replace(
            plan, cells=tuple(cells), schedule="alone", study_options=options, memory_cap=cap, growing=True
        )

    def extend(self, plan: Plan, folder: Path) -> Plan:
        from ampbench.store.stored_run import StoredRun
        from ampbench.studies.sweep.results import SweepAnalysis

        templates: dict[str, list[Cell]] = {}
        for cells in plan.comparisons().values():
            templates.setdefault(cells[0].series, cells)
        found, more = SweepAnalysis(StoredRun(folder)).curves, []
        for series, template in templates.items() if plan.study_options["searching"] else ():
            if batch := min(filter(None, map(next_batch, found[series])), default=None):
                running = {curve.label for curve in found[series] if curve.fits(batch) and next_batch(curve)}
                more += _point(_only(template, running), batch)
        check_size(len(plan.cells) + len(more))
        if more:
            return replace(plan, cells=(*plan.cells, *more))
        finals = [cell for series, template in templates.items() for cell in _finals(template, found[series])]
        return replace(plan, cells=(*plan.cells, *finals), growing=False)


def next_batch(curve: "Curve") -> int | None:
    """Doubles until something stops it; after running out of memory, narrows the gap."""
    largest, failure = curve.largest, curve.first_failure
    low = (largest.batch_size or 0) if largest else 0
    if failure:
        if failure.outcome.status != "oom" or failure.cell.batch_size - low <= max(1, low * RESOLUTION):
            return None
        step = 8 if low >= 64 else 1
        return (low + failure.cell.batch_size) // 2 // step * step
    if (
        not largest
        or curve.ignores_batch_size
        or 2 * (largest.timing.step_seconds or 0) > SLOWEST_STEP_SECONDS
    ):
        return None
    return 2 * low if 2 * low <= MAX_BATCH_SIZE else None


def _only(template: list[Cell], labels: set[str]) -> list[Cell]:
    """A baseline that is past its limit stays, untried, so that no other cell takes its place."""
    baseline, *others = template
    if baseline.label not in labels:
        baseline = replace(baseline, unsupported="Not tried, since its search had ended at a smaller batch.")
    return [baseline, *(cell for cell in others if cell.label in labels)]


def _point(template: list[Cell], batch: int) -> list[Cell]:
    cells = [replace(cell, batch_size=batch, stage=SEARCH) for cell in template]
    return regrouped(cells, f"{cells[0].series}-b{batch}")


def _finals(template: list[Cell], curves: "list[Curve]") -> list[Cell]:
    """The fastest of several noisy figures is too high, so the search's own are not the answer."""
    fastest = {curve.label: curve.fastest.cell.batch_size for curve in curves if curve.fastest}
    cells = [cell for cell in template if cell.label in fastest]
    if not cells or cells[0].role != "baseline":
        return []
    smallest = min(cells[0].batch_size, *fastest.values())
    cells = [replace(cell, audit_batch_size=smallest) for cell in cells]
    series, equal = cells[0].series, fastest[cells[0].label]
    fitting = {curve.label for curve in curves if curve.fastest and curve.fits(equal)}
    at_equal = [replace(cell, batch_size=equal, stage=EQUAL) for cell in cells if cell.label in fitting]
    at_best = [replace(cell, batch_size=fastest[cell.label], stage=BEST) for cell in cells]
    finals = regrouped(at_equal, f"{series}-equal")
    return finals + (regrouped(at_best, f"{series}-best") if set(fastest.values()) != {equal} else [])
