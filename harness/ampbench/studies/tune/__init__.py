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


def _share(flag: str, typed: object) -> float:
    """97%, 97 and 0.97 are the same."""
    text = str(typed).strip()
    number = spelling.scalar(text.removesuffix("%").strip())
    if isinstance(number, (str, bool)) or not 0 < number <= 100:
        raise UsageError(f"{flag} must be a share of the predictions, such as 97%, not {text!r}.")
    return float(number / 100 if text.endswith("%") or number > 1 else number)


TOLERANCE = Option(
    "tolerance", Kind(_relative_error, "X", "float | str"),
    "The relative error of outputs and, in training, gradients.", default=0.01,
    default_text="0.01; 0.14 for int8, 0.25 for fp8 and mxfp8, and 0.5 for nvfp4",
)  # fmt: skip
AGREEMENT = Option(
    "agreement", Kind(_share, "PERCENT", "float | str"),
    "For int8: the least share of the predictions that must be fp32's.", default=0.97, default_text="97%",
)  # fmt: skip
OBJECTIVE = Option(
    "objective", kinds.choice(("speed", "coverage")), "The fastest here, or the most in low precision.",
    default_text="speed, or coverage in an emulated format and under CUDA's rules on a CPU",
)  # fmt: skip
EVALUATIONS = Option(
    "evaluations", kinds.whole_number(MAX_ROUNDS, least=2), "The search's budget.", default=60
)
_PRECISION = PRECISION.only_once(
    help="fp16, bf16, fp8, mxfp8, nvfp4, or int8 in ONNX Runtime.", default=("fp16",), default_text="", see=""
)
_ROUNDS = ROUNDS.changed(
    help="In which a recipe for speed, or an int8 graph, is timed.", default=3, default_text="", see=""
)
_SHARED = Group.WORK, _PRECISION, ONE_DEVICE, Group.TIMING, _ROUNDS, Group.SPEED, Group.DATA, AS

STUDY = Study(
    "tune",
    "Find which layers to keep in fp32, and write a recipe or an int8 ONNX file.",
    select(
        TOLERANCE,
        AGREEMENT,
        OBJECTIVE,
        EVALUATIONS,
        *_SHARED,
        *SCRIPT_OPTIONS,
        without=[CONTROL, RECIPE, COMPILE],
    ),
    TARGETS.only_once(
        help="A PyTorch workload, your own file.py:function, a model.onnx, or a script.py "
        "with its arguments after --.",
        default_text="",
    ),
    position=5,
    fails_if="it finds no recipe",
    procedure=f"{__name__}.conduct:TuneProcedure",
    analysis=f"{__name__}.parts:analysis_of",
    view=f"{__name__}.parts:view_of",
)
