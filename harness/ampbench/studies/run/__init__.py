"""`ampbench run`: times and audits each precision."""

from ampbench.options import select
from ampbench.options.declared.speed import NEW_TOKENS, SPARSITY, TUNED
from ampbench.options.declared.timing import BUDGET, WITHIN
from ampbench.options.declared.work import SUITE
from ampbench.options.option import Group
from ampbench.options.scripts import SCRIPT_OPTIONS, SCRIPT_TARGETS
from ampbench.studies.study import Study

STUDY = Study(
    "run",
    "Benchmark fp32 against AMP, and write a report.",
    select(*Group, TUNED, WITHIN, BUDGET, SUITE, *SCRIPT_OPTIONS, SPARSITY, NEW_TOKENS),
    SCRIPT_TARGETS,
    position=1,
    procedure=f"{__name__}.conduct:RunProcedure",
    analysis=f"{__name__}.view:RunAnalysis",
    view=f"{__name__}.view:RunView",
)
