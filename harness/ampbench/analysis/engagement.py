"""Did the requested precision run? Judges what the audit measured."""

from collections import Counter
from dataclasses import replace

from ampbench.analysis.result import CellResult, Engagement, LayerShare
from ampbench.figures import percent
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord
from ampbench.text import listed

ENGAGED_SHARE = 0.5
MOST_FALLBACK = 0.05  # of an engine's arithmetic. A CPU is so much slower that this takes most of the time
# Between true fp32's error against float64, about 3e-7, and TF32's, about 3e-4.
TF32_ERROR = 5e-5
HEAVIEST, LAYERS_NAMED = 5, 3
WORTH_NAMING = 0.01  # of the arithmetic
WIDE_DTYPES = ("float32", "float64")
HALF_DTYPES = ("float16", "bfloat16")


def engagement(audit: AuditRecord, cell: Cell, number_format: Format) -> Engagement:
    compiled = None if cell.options.get("compile", "off") == "off" else audit.options is not None
    if audit.parameters is None:  # it failed before its operators were counted
        return Engagement(audited_compiled=compiled)
    errors = [error for error in (audit.matmul_error, audit.convolution_error) if error is not None]
    found = Engagement(
        parameters=audit.parameters,
        macs=audit.macs,
        tensor_core_share=audit.tensor_core_share,
        tf32_active=max(errors) > TF32_ERROR if errors else None,
        matmul_error=audit.matmul_error,
        convolution_error=audit.convolution_error,
        audited_compiled=compiled,
        fallback_share=audit.fallback_share,
    )
    found = _with_shares(found, audit, number_format.dtype)
    return _with_uncounted(replace(found, engaged=_engaged(found, cell)), audit)


def with_inherited(own: Engagement, elsewhere: list[Engagement]) -> Engagement:
    """A cell does not engage if the same work did not where it was audited."""
    for each in (each for each in elsewhere if each.engaged is False):
        own = replace(
            own, engaged=False, low_precision_share=each.low_precision_share, fp32_layers=each.fp32_layers
        )
        own = replace(own, stray_low_precision_share=each.stray_low_precision_share)
    return own


def engagement_problem(result: CellResult, name: str) -> str | None:
    found, role = result.engagement, result.cell.role
    if not result.did_not_engage:
        return None
    if _fell_back(found):
        return (
            f"{name} did not engage: {percent(found.fallback_share or 0)} of its arithmetic fell back to the "
            "CPU."
        )
    if result.used_no_amp:
        return "The script used no AMP: it never switched autocast on, and it has no 16-bit weights."
    if found.low_precision_share is not None:
        subject = f"{name} did not engage" if result.cell.is_for_serving else f"AMP did not engage in {name}"
        return f"{subject}: {share_in_format(found)}"
    if role == "reference":
        return f"TF32 did not engage: {name} gave the same accuracy as true fp32."
    cause = "its matmuls or convolutions were only as accurate as TF32"
    if found.stray_low_precision_share:
        cause = f"{percent(found.stray_low_precision_share)} of its arithmetic ran in low precision"
    return f"{f'The {name} baseline' if role == 'baseline' else name} is not true fp32: {cause}."


def executed_share(found: Engagement) -> float | None:
    """What really ran in low precision, which is less than what the model asked for if XLA widened it."""
    return found.low_precision_share if found.upcast_share is None else 1 - found.upcast_share


def share_in_format(found: Engagement) -> str:
    heavy = [each for each in found.fp32_layers or () if each.share >= WORTH_NAMING or not found.engaged]
    layers = [f"{each.layer} ({percent(each.share)})" for each in heavy[:LAYERS_NAMED]]
    left = f". Left in fp32: {'layers' if len(layers) > 1 else 'layer'} {listed(layers)}" if layers else ""
    return f"{percent(found.low_precision_share or 0)} of the arithmetic ran in low precision{left}."


def _with_shares(found: Engagement, audit: AuditRecord, wanted: str | None) -> Engagement:
    if not (total := sum(operator.macs for operator in audit.operators)):
        note = "The model has no matmul, convolution or attention for AMP to speed up."
        if audit.uncounted:
            note = "The model has no matmul, convolution or attention that ampbench can count."
        if audit.trace_error:
            note = f"Its operators could not be read: {audit.trace_error}."
        return replace(found, engagement_notes=[note])
    left: Counter[str] = Counter()
    for operator in (operator for operator in audit.operators if operator.dtype in WIDE_DTYPES):
        left[operator.layer] += operator.macs
    found = replace(found, engagement_notes=audit.trace_notes, upcast_share=audit.upcast_share)
    if wanted is None:
        return replace(found, stray_low_precision_share=(total - left.total()) / total)
    low = HALF_DTYPES if wanted in HALF_DTYPES else (wanted,)  # cuDNN's recurrent layers take fp16 for bf16
    share = sum(operator.macs for operator in audit.operators if operator.dtype in low) / total
    heaviest = [LayerShare(name, macs / total) for name, macs in left.most_common(HEAVIEST)]
    return replace(found, low_precision_share=share, fp32_layers=heaviest)


def _with_uncounted(found: Engagement, audit: AuditRecord) -> Engagement:
    """Where arithmetic of unknown size could overturn the answer, neither the answer nor the share stands."""
    if not audit.uncounted:
        return found
    found = replace(found, uncounted_operators=list(audit.uncounted))
    is_wide = {operator.dtype in WIDE_DTYPES for operator in audit.uncounted if operator.dtype}
    if found.low_precision_share is None or found.engaged not in is_wide:
        return found
    return replace(found, engaged=None, low_precision_share=None, counted_share=found.low_precision_share)


def _fell_back(found: Engagement) -> bool:
    return (found.fallback_share or 0) >= MOST_FALLBACK


def _engaged(found: Engagement, cell: Cell) -> bool | None:
    if _fell_back(found):
        return False
    if cell.format == "tf32":
        return found.tf32_active
    if (share := found.low_precision_share) is not None:
        has_recipe = cell.keep_fp32 or cell.arguments.get("applies_a_recipe")
        return share > 0 if has_recipe else share >= ENGAGED_SHARE  # a recipe may leave very little
    if found.tf32_active or found.stray_low_precision_share:
        return False
    return None if found.stray_low_precision_share is None else True
