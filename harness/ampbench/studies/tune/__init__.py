"""`ampbench tune`: which layers to keep in fp32. For speed, the recipe is then timed in real rounds."""

from ampbench.errors import UsageError
from ampbench.options import kinds, select, spelling
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.options.declared.speed import COMPILE
from ampbench.options.declared.timing import MAX_ROUNDS, ROUNDS
from ampbench.options.declared.work import CONTROL, PRECISION, RECIPE, TARGETS
from ampbench.options.kinds import Kind
from ampbench.options.option import Group, Option
from ampbench.options.scripts import SCRIPT_OPTIONS
from ampbench.plan.autocast_rules import AS
from ampbench.studies.study import Study


def _relative_error(flag: str, typed: object) -> float:
    text = str(typed).strip()
    number = spelling.scalar(text.removesuffix("%"))
    if isinstance(number, str) or not 0 < (fraction := number / 100 if text.endswith("%") else number) < 1:
        raise UsageError(
            f"{flag} must be a relative error between 0 and 1, such as 1e-2 or 1%, not {text!r}."
        )
    return float(fraction)


TOLERANCE = Option(
    "tolerance", Kind(_relative_error, "X", "float | str"),
    "The relative error of outputs and, in training, gradients.", default=0.01,
)  # fmt: skip
OBJECTIVE = Option(
    "objective", kinds.choice(("speed", "coverage")), "The fastest here, or the most in low precision.",
    default_text="speed, or coverage under CUDA's rules on a CPU",
)  # fmt: skip
EVALUATIONS = Option(
    "evaluations", kinds.whole_number(MAX_ROUNDS, least=2), "The search's budget.", default=60
)
_PRECISION = PRECISION.only_once(help="fp16 or bf16.", default=("fp16",), default_text="", see="")
_ROUNDS = ROUNDS.changed(help="In which a recipe for speed is timed.", default=3, default_text="", see="")
_SHARED = Group.WORK, _PRECISION, ONE_DEVICE, Group.TIMING, _ROUNDS, Group.SPEED, Group.DATA, AS

STUDY = Study(
    "tune",
    "Find which layers to keep in fp32, and write a recipe.",
    select(TOLERANCE, OBJECTIVE, EVALUATIONS, *_SHARED, *SCRIPT_OPTIONS, without=[CONTROL, RECIPE, COMPILE]),
    TARGETS.only_once(
        help="A PyTorch workload, your own file.py:function, or a script.py with its arguments after --.",
        default_text="",
    ),
    position=5,
    fails_if="it finds no recipe",
    procedure=f"{__name__}.conduct:TuneProcedure",
    analysis=f"{__name__}.results:TuneAnalysis",
    view=f"{__name__}.view:TuneView",
)
