"""The search behind `sweep` and `run --tuned`: one-round trials, and then the best of them measured afresh.

A study says only what to try next, and which cells won. It works both out from the results so far, and keeps
no state, so a resumed search goes the same way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ampbench.errors import UsageError
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.planner import check_size

if TYPE_CHECKING:
    from ampbench.analysis.result import CellResult

Results = Mapping[str, "CellResult"]  # by cell


class Search(Protocol):
    """The search of one series, which is one workload in one environment and mode."""

    def trials(self) -> list[Cell]:
        """Gives what to try next, or nothing once the search is over."""

    def finals(self) -> list[Cell]:
        """The fastest of several noisy figures is too high, so the trials' own are not the answer."""


def advance(plan: Plan, searches: Sequence[Search]) -> Plan:
    """Adds every search's next trials or, once none has any, their final comparisons."""
    if trials := [cell for search in searches for cell in search.trials()]:
        check_size(len(plan.cells) + len(trials))
        return replace(plan, cells=(*plan.cells, *trials), growing=True)
    finals = [cell for search in searches for cell in search.finals() if cell.cell_id not in plan.cell]
    return replace(plan, cells=(*plan.cells, *finals), growing=False)


def comparison(name: str, stage: str, cells: Iterable[Cell]) -> list[Cell]:
    """Makes the cells a comparison of their own within their series."""
    staged = [replace(cell, stage=stage) for cell in cells]
    return regrouped(staged, f"{staged[0].series}-{name}")


def memory_cap(plan: Plan, asked: int | None = None) -> int | None:
    """A batch that grows on a CPU needs a limit, or it would take the whole machine's memory."""
    device = plan.devices[plan.cells[0].device]
    if device.accelerator and asked:
        raise UsageError(f"--memory-cap is for the CPU. On {device.id} the card's own memory is the limit.")
    return None if device.accelerator else asked or device.memory_bytes // 2


def results_so_far(folder: Path) -> Results:
    # These are slow to import, and a run that never grows needs them only at its end.
    from ampbench.analysis.results import Analysis
    from ampbench.store.stored_run import StoredRun

    return Analysis(StoredRun(folder)).results
