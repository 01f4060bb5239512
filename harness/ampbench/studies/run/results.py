"""Which trials of --tuned won, and the total gain as factors, each measured against the step before it."""

from dataclasses import dataclass
from typing import NamedTuple

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis, Results
from ampbench.plan.cell import SEARCH, SPLIT, Cell
from ampbench.studies.run.speed_search import WINNERS, is_kept


@dataclass(frozen=True)
class Trial:
    kept: bool


class Factor(NamedTuple):
    name: str
    gain: Estimate
    result: CellResult


class RunAnalysis(Analysis):
    def audited_elsewhere(self, cell: Cell, found: Results) -> list[CellResult]:
        """A step on the way to a winner is not audited, but its precision was."""
        if cell.stage != SPLIT:
            return super().audited_elsewhere(cell, found)
        same = WINNERS, cell.series, cell.precision
        return [
            e
            for e in found.values()
            if (e.cell.stage, e.cell.series, e.cell.precision) == same and e.verdict.is_broken
        ]

    def own_columns(self, result: CellResult) -> Trial | None:
        return Trial(is_kept(result)) if is_trial(result) else None


def is_trial(result: CellResult) -> bool:
    return result.cell.stage == SEARCH and bool(result.cell.variant)


def chains(results: list[CellResult]) -> list[list[Factor]]:
    """From the plain baseline to each winner, the fastest first. One with a failed step is left out."""
    by_id, followed = (
        {each.cell.cell_id: each for each in results},
        {each.cell.reference_id for each in results},
    )
    found = []
    for last in (each for each in results[1:] if each.cell.cell_id not in followed):
        steps = [last]
        while (before := by_id[str(steps[0].cell.reference_id)]) is not results[0]:
            steps.insert(0, before)
        if all(step.timing.reference_speedup and step.trustworthy for step in steps):
            found.append([Factor(_name(step.cell), step.timing.reference_speedup, step) for step in steps])
    return sorted(found, key=lambda chain: -chain[-1].result.speedup.value)


def _name(step: Cell) -> str:
    return step.variant or ("TF32" if step.role == "reference" else "AMP")
