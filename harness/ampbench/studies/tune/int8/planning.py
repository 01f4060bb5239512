"""Plans the search for an int8 graph, and then the comparison that judges and times what it found."""

from dataclasses import asdict, replace

from ampbench.analysis.findings.accuracy import HARMLESS_LOSS
from ampbench.errors import UsageError
from ampbench.messages.tuning import PLAIN, QUANTISER
from ampbench.options import spelling
from ampbench.options.declared.devices import DEVICE
from ampbench.options.declared.work import PRECISION, TARGETS
from ampbench.options.request import Request
from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.interpreters import frameworks_asked
from ampbench.plan.planner import make_plan
from ampbench.plan.targets import ONNX_FRAMEWORK, resolve
from ampbench.runner.engines import SAMPLES
from ampbench.studies.tune import AGREEMENT, EVALUATIONS, OBJECTIVE, TOLERANCE
from ampbench.studies.tune.int8.records import TUNED, Int8Choice, Int8Goal

# Half of them judge. On 512 predictions, an agreement of 97% is known to about 1.5 points.
READ_SAMPLES = 1024


def asks_for_int8(request: Request) -> bool:
    """It is all that there is to tune in a graph or in an engine."""
    if PRECISION.name in request.given:
        return spelling.is_among("int8", request[PRECISION])
    is_a_graph = any(name.lower().endswith(".onnx") for name in request[TARGETS] or ())
    return is_a_graph or ONNX_FRAMEWORK in frameworks_asked(request)


def plan_search(request: Request) -> Plan:
    _check(request)
    plan = make_plan(request.changed(framework=ONNX_FRAMEWORK, precision="fp32,int8", device="cpu"))
    if len(plan.comparisons()) > 1:
        raise UsageError("tune takes one model, in one mode and batch size.")
    if refusal := next((cell.unsupported for cell in plan.cells if cell.unsupported), None):
        raise UsageError(f"tune cannot search int8 here. {refusal}")
    if not plan.audit:
        raise UsageError("tune judges an int8 graph by its numbers, so it cannot take --no-audit.")
    baseline, *engines = (
        replace(cell, arguments=cell.arguments | {SAMPLES: READ_SAMPLES})
        if cell.framework == ONNX_FRAMEWORK
        else cell
        for cell in plan.cells
    )
    if len(engines) > 1:  # beside PyTorch's baseline, the engine's own fp32 is the one to beat
        engines = [
            replace(engines[0], role="reference"),
            replace(engines[1], reference_id=engines[0].cell_id),
        ]
    tolerance = request.given.get(TOLERANCE.name, HARMLESS_LOSS)
    goal = Int8Goal(
        tolerance, "coverage", request.value(EVALUATIONS), [baseline, *engines], request.value(AGREEMENT)
    )
    searching = [replace(cell, stage=SEARCH) for cell in (baseline, engines[-1])]
    cells = tuple(regrouped(searching, f"{baseline.comparison_id}-search"))
    return replace(plan, cells=cells, study_options=asdict(goal), growing=True)


def _check(request: Request) -> None:
    targets = request[TARGETS] or ()
    if not targets or targets[0].endswith(".py") or resolve(targets[0]).owns_loop:
        raise UsageError("tune -p int8 takes a model or an .onnx file. A script cannot be exported.")
    if others := set(frameworks_asked(request)) - {ONNX_FRAMEWORK}:
        raise UsageError(f"tune searches int8 in ONNX Runtime, not in {min(others)}. Pass -f onnxruntime.")
    if request.given.get(DEVICE.name, "cpu") not in ("cpu", "auto"):
        raise UsageError("ONNX Runtime runs int8 only on a CPU, so tune -p int8 takes --device cpu.")
    if request[OBJECTIVE]:
        raise UsageError("tune -p int8 takes no --objective. It leaves the most that it can in int8.")


def cells_to_time(plan: Plan, choice: Int8Choice) -> list[Cell]:
    if choice.quantiser is None:
        return []
    cells = Int8Goal.of(plan).cells
    if not choice.has_int8 or (choice.quantiser == PLAIN and not choice.kept_fp32):
        return cells
    plain = cells[-1]
    tuned = replace(plain, cell_id=f"{plain.cell_id}-tuned", precision=TUNED, keep_fp32=choice.kept_fp32)
    return [*cells, replace(tuned, options=plain.options | {QUANTISER: choice.quantiser})]
