"""Which trials of --tuned won, and the total gain as factors, each measured against the step before it."""

from dataclasses import dataclass

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis, Results
from ampbench.plan.cell import SPLIT, Cell
from ampbench.studies.run.speed_search import WINNERS, is_kept


@dataclass(frozen=True)
class Trial:
    kept: bool


class RunAnalysis(Analysis):
    def audited_elsewhere(self, cell: Cell, found: Results) -> list[CellResult]:
        """A step on the way to a winner is not audited, but its precision was."""
        if cell.stage != SPLIT:
            return super().audited_elsewhere(cell, found)
        same = WINNERS, cell.series, cell.precision
        broken = (result for result in found.values() if result.verdict.is_broken)
        return [
            other for other in broken if (other.cell.stage, other.cell.series, other.cell.precision) == same
        ]

    def own_columns(self, result: CellResult) -> Trial | None:
        return Trial(is_kept(result)) if is_trial(result) else None


def is_trial(result: CellResult) -> bool:
    return result.cell.guides_search and bool(result.cell.variant)


def chains(results: list[CellResult]) -> list[list[CellResult]]:
    """Gives the steps from the plain baseline to each winner, fastest first, unless one of them failed."""
    found: list[list[CellResult]] = []
    for step in results[1:]:
        if step.cell.reference_id == results[0].cell.cell_id:
            found.append([])
        found[-1].append(step)
    whole = [
        chain for chain in found if all(step.timing.reference_speedup and step.trustworthy for step in chain)
    ]
    return sorted(whole, key=lambda chain: -chain[-1].speedup.value)


def factor_name(step: CellResult) -> str:
    return step.cell.variant or ("TF32" if step.cell.role == "reference" else "AMP")
