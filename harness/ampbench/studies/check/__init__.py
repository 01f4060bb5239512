"""`ampbench check`: audits each precision, and times nothing."""

from ampbench.options import select
from ampbench.options.declared.speed import TUNED
from ampbench.options.declared.timing import BUDGET, WITHIN
from ampbench.options.declared.work import SUITE
from ampbench.options.option import Group
from ampbench.plan.autocast_rules import AS
from ampbench.studies.study import Study

# One suite serves `run` and `check`, and its ways of timing mean nothing to an audit.
_TIMING = [
    each.changed(ignored=True) for each in select(Group.TIMING, Group.SEVERAL_WORKERS, TUNED, WITHIN, BUDGET)
]

STUDY = Study(
    "check",
    "Audit engagement and numerics without timing.",
    select(*Group, *_TIMING, AS, SUITE),
    position=2,
    fails_if="a cell is broken",
    procedure=f"{__name__}.conduct:CheckProcedure",
    analysis=f"{__name__}.view:CheckAnalysis",
    view=f"{__name__}.view:CheckView",
)
