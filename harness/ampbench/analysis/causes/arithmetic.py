"""Causes in what AMP computes."""

import math
from functools import partial
from typing import Any

from ampbench.analysis.causes.account import HEAVY, PARTS, is_wide, joined
from ampbench.analysis.causes.case import NO_GAIN, Case
from ampbench.analysis.causes.lines import FAST_PATH_GAIN, GOOD_SPEEDUP, Pair, label
from ampbench.analysis.causes.waiting import HOST_SHARE, input_bound, outside_the_steps
from ampbench.analysis.result import Cause
from ampbench.analysis.timing import PASSES
from ampbench.messages.experiments import BACKWARD, FORWARD, HOST
from ampbench.messages.faults import Place

TF32_GAIN = 1.2
LITTLE_SHARE, FEW_TENSOR_CORES = 1 / 3, 0.2
LINE_SHARE = 0.2  # of a step, for work that AMP does not slow down but only leaves as it was
PADDING_GAIN, PADDING_SHARE, MISALIGNED_SHARE = 1.2, 0.05, 0.2


def not_engaged(case: Case) -> Cause | None:
    """If the compiler widened the products, the device has no fast path, and the model is not at fault."""
    if not case.result.did_not_engage or case.result.engagement.upcast_share:
        return None
    gain, share = case.kernel_gain, case.result.engagement.low_precision_share
    if gain is None or share is None or not case.contrast:
        return case.cause("not-engaged", bool(case.records))
    saved, wide = case.before.heavy_seconds * (1 - share) * (1 - 1 / gain), case.contrast.wide
    expected = () if case.contrast.has_no_fast_path else case.saving(saved)
    return case.cause("not-engaged", True, *expected, where=wide.place, wide=wide)


def fp32_arithmetic(case: Case) -> Cause | None:
    """The audit counts a model's own passes. The account has the rest of the step too."""
    contrast = case.contrast
    if (
        not contrast
        or not_engaged(case)
        or not contrast.is_costly((wide := contrast.wide).seconds, LINE_SHARE)
    ):
        return None
    _, gain, speedup = case.saving(wide.seconds * (1 - 1 / max(contrast.heavy_gain or 1, 1)))
    found = partial(case.cause, "fp32-arithmetic", True, wide.seconds, where=wide.place, wide=wide)
    return found(no_fast_path=True) if contrast.has_no_fast_path else found(gain, speedup)


def tf32_baseline(case: Case) -> Cause | None:
    """TF32 alone gives at least half of the gain, on a logarithmic scale."""
    over_tf32 = case.result.timing.reference_speedup.value
    if case.speedup / over_tf32 >= TF32_GAIN and over_tf32 <= math.sqrt(case.speedup):
        return case.cause("tf32-baseline", bool(case.records), speedup=over_tf32, over_fp32=case.speedup)
    return None


def no_fast_path(case: Case) -> Cause | None:
    gain, own, before = case.kernel_gain, case.own.heavy_seconds, case.before.heavy_seconds
    if case.contrast.has_no_fast_path if case.contrast else gain is not None and gain < FAST_PATH_GAIN:
        rates = {kind: (rate, case.before.flops.get(kind, 0)) for kind, rate in case.own.flops.items()}
        expected = max(own - before, 0), max(1 / case.speedup, 1), 1.0
        narrow = case.own.account.of_kind(*HEAVY).where(lambda one: one.origin.phase and not is_wide(one))
        facts: dict[str, Any] = {"narrow": narrow, "rates": rates, "caveat": case.caveat}
        return case.cause("no-fast-path", True, *expected, where=narrow.place, **facts)
    if case.untested and case.caveat and _may_gain_nothing(case):
        return case.cause("no-fast-path", False, speed=case.speedup, caveat=case.caveat)
    return None


def slow_operator(case: Case) -> Cause | None:
    if not (contrast := case.contrast):
        return None
    if not (slow := [pair for pair in contrast.slower if contrast.is_costly(pair.extra)]):
        return None
    extra = sum(pair.extra for pair in slow)
    return case.cause("slow-operator", True, *case.saving(extra), where=slow[0].own.place, slow=slow)


def slow_line(case: Case) -> Cause | None:
    """Other rules name the time between steps where it is large, and a model that has few matmuls."""
    is_named = outside_the_steps(case) or ((loader := input_bound(case)) and loader.confirmed)
    lines = [
        pair
        for pair in _costly_lines(case)
        if not (is_named and pair.own.largest.between_steps)
        and not (_is_the_models(pair) and _has_few_matmuls(case))
    ]
    if not lines:
        return None
    lost, usual = joined(pair.own for pair in lines).seconds, joined(pair.before for pair in lines).seconds
    _, gain, speedup = case.saving(lost)
    speedup *= max(1 - usual / case.before.step_seconds, 0.05)  # the baseline would be rid of them too
    return case.cause("slow-line", True, lost, gain, speedup, where=lines[0].own.place, lines=lines)


def _costly_lines(case: Case) -> list[Pair]:
    contrast = case.contrast
    return (
        [pair for pair in contrast.unchanged if contrast.is_costly(pair.own.seconds, LINE_SHARE)]
        if contrast
        else []
    )


def _is_the_models(pair: Pair) -> bool:
    operator = pair.own.largest
    return operator.kind != HOST and operator.origin.phase in (FORWARD, BACKWARD)


def _has_few_matmuls(case: Case) -> bool:
    before = case.before
    is_little = before.share(*HEAVY) < LITTLE_SHARE * before.share(*PARTS)
    # Where the host is the limit, operators' times are mostly its overhead.
    return is_little and before.host_share < 2 * HOST_SHARE and case.speedup < GOOD_SPEEDUP


def little_matmul(case: Case) -> Cause | None:
    before, found, share = case.before, case.result.engagement, case.before.share(*HEAVY)
    if _has_few_matmuls(case):
        others, named = before.working.of_kind("other"), slow_line(case)
        lost = min(others.seconds, case.own.compute_seconds)
        if named and 2 * (named.seconds or 0) >= lost:
            return None
        limit, by_name = 1 / (1 - share), others.by(label)
        return case.cause(
            "little-matmul", True, lost, None, limit, where=others.place, share=share, others=by_name
        )
    if not case.untested or not _may_gain_nothing(case):
        return None
    if found.macs == 0:
        return case.cause("little-matmul", False)
    used = found.tensor_core_share
    if found.engaged and used is not None and used < FEW_TENSOR_CORES and not case.caveat:
        return case.cause("little-matmul", False, tensor_core_share=used)
    return None


def misaligned(case: Case) -> Cause | None:
    own, audit = case.own, case.result.audit.arithmetic
    helped = [
        size for size in own.typical.misaligned or () if size.seconds >= PADDING_GAIN * size.padded_seconds
    ]
    saved = PASSES.get(case.result.cell.mode, 1) * sum(size.seconds - size.padded_seconds for size in helped)
    saved = min(saved, own.heavy_seconds or saved)
    if helped and saved >= PADDING_SHARE * own.compute_seconds:
        return case.cause(
            "misaligned", True, *case.saving(saved), where=Place(helped[0].layer), helped=helped
        )
    if case.untested and case.device.accelerator and audit.misaligned:
        total = sum(operator.macs for operator in audit.operators if not operator.backward)
        if (share := sum(size.macs for size in audit.misaligned) / total) >= MISALIGNED_SHARE:
            example = audit.misaligned[0]
            return case.cause("misaligned", False, where=Place(example.layer), share=share, example=example)
    return None


def _may_gain_nothing(case: Case) -> bool:
    speedup = case.result.speedup
    return (speedup.low if speedup.has_interval else case.speedup) < NO_GAIN
