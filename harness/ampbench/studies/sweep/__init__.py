"""`ampbench sweep`: searches batch sizes with one round each, then measures the best ones afresh."""

from ampbench.options import select
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.options.declared.timing import SCHEDULE
from ampbench.options.declared.work import BATCH_SIZE, CONTROL
from ampbench.options.kinds import SIZE
from ampbench.options.option import Group, Option
from ampbench.studies.study import Study

MEMORY_CAP = Option(
    "memory_cap",
    SIZE,
    "For a worker on the CPU, as in 4GiB.",
    default_text="half the memory",
)
_BATCH_SIZE = BATCH_SIZE.changed(help="Try just these sizes.", default_text="a search")

STUDY = Study(
    "sweep",
    "Find each precision's largest and fastest batch size, and the gain at equal and at best batch.",
    select(
        Group.WORK,
        _BATCH_SIZE,
        ONE_DEVICE,
        Group.TIMING,
        Group.SPEED,
        Group.DATA,
        MEMORY_CAP,
        without=[CONTROL, SCHEDULE],
    ),
    position=6,
    procedure=f"{__name__}.conduct:SweepProcedure",
    analysis=f"{__name__}.view:SweepAnalysis",
    view=f"{__name__}.view:SweepView",
)
