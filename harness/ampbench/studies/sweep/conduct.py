"""Chooses a sweep's batch sizes, from what the sizes before them gave."""

from dataclasses import dataclass, replace
from pathlib import Path

from ampbench.options.declared.work import BATCH_SIZE
from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.plan.placement import check_one_device
from ampbench.plan.planner import check_size, make_plan
from ampbench.runner.procedure import Procedure
from ampbench.studies.search import advance, comparison, memory_cap, results_so_far
from ampbench.studies.sweep import MEMORY_CAP
from ampbench.studies.sweep.curves import Curve, curves

FIRST_SHARE = 4  # the search starts at the usual batch size over this
EQUAL, BEST = "equal batch", "best batch"


class SweepProcedure(Procedure):
    def plan(self) -> Plan:
        request, sizes, cells = self.request, self.request[BATCH_SIZE], []
        check_one_device("sweep", request)
        plan = make_plan(request.changed(batch_size=None), for_speed=True)
        plan = replace(plan, memory_cap=memory_cap(plan, request[MEMORY_CAP]), schedule="alone")
        for name, usual in plan.comparisons().items():
            for batch in sorted(sizes or [max(2, usual[0].batch_size // FIRST_SHARE)]):
                cells += _trial([replace(cell, series=name.rpartition("-b")[0]) for cell in usual], batch)
        check_size(len(cells))
        return replace(plan, cells=tuple(cells), study_options={"searching": not sizes}, growing=True)

    def extend(self, plan: Plan, folder: Path) -> Plan:
        firsts: dict[str, list[Cell]] = {}
        for cells in plan.comparisons().values():
            firsts.setdefault(cells[0].series, cells)
        found, searching = curves(results_so_far(folder).values()), plan.study_options["searching"]
        return advance(plan, [BatchSearch(cells, found[name], searching) for name, cells in firsts.items()])


@dataclass(frozen=True)
class BatchSearch:
    first: list[Cell]  # the series' first trial, which has every precision
    curves: list[Curve]
    searching: bool  # or the user named the sizes

    def trials(self) -> list[Cell]:
        going = [curve for curve in self.curves if self.searching and curve.next_batch]
        if not (batch := min((curve.next_batch for curve in going), default=0)):
            return []
        labels, (baseline, *others) = {curve.label for curve in going if curve.fits(batch)}, self.first
        if baseline.label not in labels:  # it stays, so that no other cell takes its place
            reason = "Not tried, since its search had ended at a smaller batch."
            baseline = replace(baseline, unsupported=reason)
        return _trial([baseline, *(cell for cell in others if cell.label in labels)], batch)

    def finals(self) -> list[Cell]:
        fastest = {curve.label: curve.fastest.cell.batch_size for curve in self.curves if curve.fastest}
        if not (equal := fastest.get(self.first[0].label)):
            return []
        smallest = min(self.first[0].batch_size, *fastest.values())
        cells = [replace(cell, audit_batch_size=smallest) for cell in self.first if cell.label in fastest]
        fitting = {curve.label for curve in self.curves if curve.fits(equal)}
        at_equal = (replace(cell, batch_size=equal) for cell in cells if cell.label in fitting)
        at_best = (replace(cell, batch_size=fastest[cell.label]) for cell in cells)
        differ = set(fastest.values()) != {equal}
        return comparison("equal", EQUAL, at_equal) + (comparison("best", BEST, at_best) if differ else [])


def _trial(cells: list[Cell], batch: int) -> list[Cell]:
    return comparison(f"b{batch}", SEARCH, (replace(cell, batch_size=batch) for cell in cells))
