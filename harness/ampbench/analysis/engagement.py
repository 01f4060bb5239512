"""Did the requested precision run? Judges what the audit measured."""

from collections import Counter
from dataclasses import replace

from ampbench.analysis.result import Engagement, LayerShare
from ampbench.messages.audits import Arithmetic
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import Format

ENGAGED_SHARE = 0.5
MOST_FALLBACK = 0.05  # of an engine's arithmetic. A CPU is so much slower that this takes most of the time
# Between true fp32's error against float64, about 3e-7, and TF32's, about 3e-4.
TF32_ERROR = 5e-5
HEAVIEST = 5  # of the layers left in fp32, that are listed
WIDE_DTYPES = ("float32", "float64")
HALF_DTYPES = ("float16", "bfloat16")


def engagement(counted: Arithmetic, cell: Cell, number_format: Format) -> Engagement:
    compiled = None if cell.options.get("compile", "off") == "off" else counted.options is not None
    if counted.parameters is None:  # it failed before its operators were counted
        return Engagement(audited_compiled=compiled)
    errors = [error for error in (counted.matmul_error, counted.convolution_error) if error is not None]
    found = Engagement(
        parameters=counted.parameters,
        macs=counted.macs,
        tensor_core_share=counted.tensor_core_share,
        tf32_active=max(errors) > TF32_ERROR if errors else None,
        matmul_error=counted.matmul_error,
        convolution_error=counted.convolution_error,
        audited_compiled=compiled,
        fallback_share=counted.fallback_share,
        arithmetic=counted,
    )
    found = _with_shares(found, counted, number_format.dtype)
    return _with_uncounted(replace(found, engaged=_engaged(found, cell)), counted)


def with_inherited(own: Engagement, elsewhere: list[Engagement]) -> Engagement:
    """A cell does not engage if the same work did not where it was audited."""
    if not (idle := [other for other in elsewhere if other.engaged is False]):
        return own
    shared = "engaged", "low_precision_share", "stray_low_precision_share", "fp32_layers"
    return replace(own, **{name: getattr(idle[-1], name) for name in shared})


def executed_share(found: Engagement) -> float | None:
    """It differs from `low_precision_share` only in JAX's cells of a run that was stored up to format 4."""
    return found.low_precision_share if found.upcast_share is None else 1 - found.upcast_share


def _with_shares(found: Engagement, counted: Arithmetic, wanted: str | None) -> Engagement:
    if not (total := sum(operator.macs for operator in counted.operators)):
        return found
    left: Counter[str] = Counter()
    for operator in (operator for operator in counted.operators if operator.dtype in WIDE_DTYPES):
        left[operator.layer] += operator.macs
    found = replace(found, upcast_share=counted.upcast_share)
    if wanted is None:
        return replace(found, stray_low_precision_share=(total - left.total()) / total)
    low = HALF_DTYPES if wanted in HALF_DTYPES else (wanted,)  # cuDNN's recurrent layers take fp16 for bf16
    share = sum(operator.macs for operator in counted.operators if operator.dtype in low) / total
    if counted.upcast_share is not None and not counted.share_is_as_traced:
        share = 1 - counted.upcast_share
    heaviest = [LayerShare(name, macs / total) for name, macs in left.most_common(HEAVIEST)]
    return replace(found, low_precision_share=share, fp32_layers=heaviest)


def _with_uncounted(found: Engagement, counted: Arithmetic) -> Engagement:
    """Where arithmetic of unknown size could overturn the answer, neither the answer nor the share stands."""
    if not counted.uncounted:
        return found
    found = replace(found, uncounted_operators=list(counted.uncounted))
    is_wide = {operator.dtype in WIDE_DTYPES for operator in counted.uncounted if operator.dtype}
    if found.low_precision_share is None or found.engaged not in is_wide:
        return found
    return replace(found, engaged=None, low_precision_share=None, counted_share=found.low_precision_share)


def fell_back(found: Engagement) -> bool:
    return (found.fallback_share or 0) >= MOST_FALLBACK


def _engaged(found: Engagement, cell: Cell) -> bool | None:
    if fell_back(found):
        return False
    if cell.format == "tf32":
        return found.tf32_active
    if (share := found.low_precision_share) is not None:
        has_recipe = cell.has_a_recipe or (cell.script and cell.script.applies_a_recipe)
        return share > 0 if has_recipe else share >= ENGAGED_SHARE  # a recipe may leave very little
    if found.tf32_active or found.stray_low_precision_share:
        return False
    return None if found.stray_low_precision_share is None else True
