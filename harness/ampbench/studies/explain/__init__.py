"""`ampbench explain`: a run in which each worker also makes experiments."""

from ampbench.options import select
from ampbench.options.declared.speed import NEW_TOKENS, SPARSITY
from ampbench.options.declared.timing import ROUNDS
from ampbench.options.declared.work import SUITE
from ampbench.options.option import Group
from ampbench.options.scripts import SCRIPT_OPTIONS, SCRIPT_TARGETS
from ampbench.studies.study import Study

STUDY = Study(
    "explain",
    "Find out by experiment why AMP is no faster, and what to change.",
    select(
        *Group,
        ROUNDS.changed(default=3, default_text="", see=""),
        SUITE,
        *SCRIPT_OPTIONS,
        SPARSITY,
        NEW_TOKENS,
    ),
    SCRIPT_TARGETS,
    position=4,
    procedure=f"{__name__}.conduct:ExplainProcedure",
    analysis=f"{__name__}.results:ExplainAnalysis",
    view=f"{__name__}.view:ExplainView",
)
