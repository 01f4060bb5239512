"""Causes in what AMP computes, and in what it holds."""

import math

from ampbench.analysis.causes.case import HEAVY, NO_GAIN, PARTS, Case
from ampbench.analysis.causes.waiting import HOST_SHARE
from ampbench.analysis.result import Cause
from ampbench.analysis.timing import PASSES

TF32_GAIN, FAST_PATH_GAIN, GOOD_SPEEDUP = 1.2, 1.25, 1.5
LITTLE_SHARE, FEW_TENSOR_CORES = 1 / 3, 0.2
SLOWER, ALWAYS_SLOWER, COSTLY_SHARE = 1.5, 1.2, 0.1
PADDING_GAIN, PADDING_SHARE, MISALIGNED_SHARE = 1.2, 0.05, 0.2
ACTIVATION_SHARE, MEMORY_SAVED = 1 / 3, 0.15
COSTLY_CAST_BYTES = 2**20
STATE_BYTES = 12  # a parameter's weight, gradient and one optimiser value


def not_engaged(case: Case) -> Cause | None:
    """If the compiler widened the products, the device has no fast path, and the model is not at fault."""
    if not case.result.did_not_engage or case.result.engagement.upcast_share:
        return None
    gain, share = _kernel_gain(case), case.result.engagement.low_precision_share
    if gain is None or share is None or not case.before.profiles:
        return case.cause("not-engaged", bool(case.records))
    saved = case.before.heavy_seconds * (1 - share) * (1 - 1 / gain)
    return case.cause("not-engaged", True, *_saving(case, saved))


def tf32_baseline(case: Case) -> Cause | None:
    """TF32 alone gives at least half of the gain, on a logarithmic scale."""
    over_tf32 = case.result.timing.reference_speedup.value
    if case.speedup / over_tf32 >= TF32_GAIN and over_tf32 <= math.sqrt(case.speedup):
        return case.cause("tf32-baseline", bool(case.records), speedup=over_tf32, over_fp32=case.speedup)
    return None


def no_fast_path(case: Case) -> Cause | None:
    gain, own, before = _kernel_gain(case), case.own.heavy_seconds, case.before.heavy_seconds
    # The model's own operators overrule the probe.
    if gain is not None and gain < FAST_PATH_GAIN and not (own and before / own >= GOOD_SPEEDUP):
        rates = {kind: (rate, case.before.flops.get(kind, 0)) for kind, rate in case.own.flops.items()}
        back = max(1 / case.speedup, 1)
        return case.cause(
            "no-fast-path", True, max(own - before, 0), back, 1.0, rates=rates, caveat=case.caveat
        )
    if case.untested and case.caveat and _may_gain_nothing(case):
        return case.cause("no-fast-path", False, speed=case.speedup, caveat=case.caveat)
    return None


def slow_operator(case: Case) -> Cause | None:
    if not case.own.profiles or not case.before.profiles:
        return None
    explained = [PARTS[kind] for kind in HEAVY] if no_fast_path(case) else []
    slow = []
    for name, seconds in case.own.operator_seconds.items():
        usual, least = case.before.operator_seconds.get(name, 0), min(case.own.operator_rounds[name])
        is_slower = seconds >= SLOWER * usual and least >= ALWAYS_SLOWER * usual
        if is_slower and seconds - usual >= COSTLY_SHARE * case.own.compute_seconds and name not in explained:
            slow.append((name, seconds, usual))
    slow.sort(key=lambda times: times[2] - times[1])
    extra = sum(seconds - usual for _, seconds, usual in slow)
    return case.cause("slow-operator", True, *_saving(case, extra), slow=slow) if slow else None


def little_matmul(case: Case) -> Cause | None:
    before, found, share = case.before, case.result.engagement, case.before.share(*HEAVY)
    # Where the host is the limit, operators' times are mostly its overhead.
    is_little = share < LITTLE_SHARE * before.share(*PARTS) and before.host_share < 2 * HOST_SHARE
    if is_little and case.speedup < GOOD_SPEEDUP:
        others = {name: time for name, time in before.operator_seconds.items() if name not in PARTS.values()}
        lost = min(sum(others.values()), case.own.compute_seconds)
        return case.cause("little-matmul", True, lost, speedup=1 / (1 - share), share=share, others=others)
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
        return case.cause("misaligned", True, *_saving(case, saved), helped=helped)
    if case.untested and case.device.accelerator and audit.misaligned:
        total = sum(operator.macs for operator in audit.operators if not operator.backward)
        if (share := sum(size.macs for size in audit.misaligned) / total) >= MISALIGNED_SHARE:
            return case.cause("misaligned", False, share=share, example=audit.misaligned[0])
    return None


def costly_cast(case: Case) -> Cause | None:
    cast, held = case.own.typical.costly_cast, sum((case.before.typical.memory_split or {}).values())
    if cast and cast.copy_bytes - cast.source_bytes >= max(COSTLY_CAST_BYTES, COSTLY_SHARE * held):
        return case.cause("costly-cast", True, cast=cast)
    return None


def memory_not_activations(case: Case) -> Cause | None:
    name = "memory-not-activations"
    split, before = case.own.typical.memory_split, case.before.typical.memory_split
    if split and before and not costly_cast(case):
        held, usual = sum(split.values()), sum(before.values())
        if (share := before["activations"] / usual) < ACTIVATION_SHARE and held > (1 - MEMORY_SAVED) * usual:
            return case.cause(name, True, share=share, split=split, usual_bytes=usual)
    if case.untested and case.device.accelerator and case.result.cell.mode == "train":
        held, usual = (result.readings.peak_memory_bytes or 0 for result in (case.result, case.baseline))
        state = STATE_BYTES * (case.result.engagement.parameters or 0)
        if usual and held > (1 - MEMORY_SAVED) * usual and state >= usual / 2:
            return case.cause(name, False, state=state, held=held, usual_bytes=usual)
    return None


def _may_gain_nothing(case: Case) -> bool:
    speedup = case.result.speedup
    return (speedup.low if speedup.has_interval else case.speedup) < NO_GAIN


def _kernel_gain(case: Case) -> float | None:
    """What the format gains in one large operator, of the kind that the model uses most."""
    kind = max(HEAVY, key=case.before.share)
    own, before = case.own.flops.get(kind), case.before.flops.get(kind)
    return own / before if own and before else None


def _saving(case: Case, seconds: float) -> tuple[float, float, float]:
    """The cost, the gain and the speed-up to expect, if a remedy takes this much off AMP's step alone."""
    step = case.own.step_seconds
    gain = step / max(step - seconds, 0.05 * step)
    return max(seconds, 0), gain, case.speedup * gain
