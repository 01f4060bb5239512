"""`ampbench forecast`: traces one step on the CPU, and works out how it would go on GPUs."""

from ampbench.options import kinds, select
from ampbench.options.declared.speed import FUSED_ATTENTION, FUSED_OPTIMIZER, LAYOUT, NEW_TOKENS
from ampbench.options.declared.work import BATCH_SIZE, CONTROL, FRAMEWORK, PRECISION, RECIPE
from ampbench.options.option import Group, Option
from ampbench.options.scripts import SCRIPT_OPTIONS, SCRIPT_TARGETS
from ampbench.studies.study import Study

GPU = Option(
    "gpu", kinds.several(kinds.NAME), 'The cards to forecast for, such as L4, "RTX 4090" or "H100 PCIe".',
    default=("T4", "A100", "H100"), see="../tasks/forecast.md#the-cards", in_suites=False,
)  # fmt: skip
_PRECISION = PRECISION.changed(
    help="fp32, tf32, fp16, bf16. For inference, also fp16-pure and bf16-pure. fp32 is always added.",
    default_text="the first four",
    see="",
)
_BATCH_SIZE = BATCH_SIZE.changed(default_text="the workload's own for a GPU; 32 for your own file")
_SPEED = LAYOUT, FUSED_OPTIMIZER, FUSED_ATTENTION

STUDY = Study(
    "forecast",
    "Forecast AMP's gain and memory on a GPU that is not here. Nothing is measured.",
    select(
        GPU,
        Group.WORK,
        _PRECISION,
        _BATCH_SIZE,
        *_SPEED,
        *SCRIPT_OPTIONS,
        NEW_TOKENS,
        without=[CONTROL, FRAMEWORK, RECIPE],
    ),
    SCRIPT_TARGETS,
    position=9,
    procedure=f"{__name__}.conduct:ForecastProcedure",
    analysis=f"{__name__}.view:ForecastAnalysis",
    view=f"{__name__}.view:ForecastView",
)
