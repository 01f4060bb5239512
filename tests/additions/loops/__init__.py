"""A new study, of programs that time their own loops. The folder is copied to studies."""

from ampbench.options import kinds, select
from ampbench.options.declared.timing import ROUNDS
from ampbench.options.option import Option
from ampbench.studies.study import Study
from ampbench.studies.watch import COMMANDS
from ampbench.studies.watch import STUDY as WATCH

GOAL = Option("goal", kinds.whole_number(10**6), "The samples a second to reach.", default=100)

STUDY = Study(
    "loops",
    "Compare programs that report their own blocks.",
    select(*WATCH.options, ROUNDS.changed(default=2, default_text=""), GOAL),
    COMMANDS,
    procedure=f"{__name__}.parts:LoopsProcedure",
    analysis=f"{__name__}.parts:LoopsAnalysis",
    view=f"{__name__}.parts:LoopsView",
)
