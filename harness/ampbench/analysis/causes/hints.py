"""The sentence on utilisation that `watch` needs for a cause of its own."""

from ampbench.analysis.causes.case import Case
from ampbench.analysis.causes.wording import utilisation


def loads(case: Case) -> str:
    usual = case.baseline.readings if case.amp else None
    return utilisation(case.result.readings, usual, case.baseline.cell.precision)
