"""What a run's own figures suggest. No experiment backs any of it."""

from collections.abc import Iterator
from dataclasses import replace

from ampbench.analysis.causes import remedies
from ampbench.analysis.causes.card import throttled
from ampbench.analysis.causes.case import Case
from ampbench.analysis.causes.precision import not_engaged, tf32_baseline
from ampbench.analysis.result import Cause
from ampbench.figures import percent, size, times
from ampbench.protocols.auditable import Geometry

IDLE_CARD_PERCENT = 70
IDLE_CORES_SHARE, BUSY_CORES_SHARE, CROWDED_SHARE = 0.6, 0.25, 0.75
NO_GAIN, MEMORY_SAVED = 1.15, 0.15
MISALIGNED_SHARE, FEW_TENSOR_CORES = 0.2, 0.2
STATE_BYTES = 12  # a parameter's weight, gradient and one optimiser value


def suggested(case: Case) -> Iterator[Cause]:
    yield from _starved(case)
    yield from _crowded(case)
    rules = (throttled, not_engaged, tf32_baseline) if case.amp else (throttled,)
    yield from (replace(cause, confirmed=False) for rule in rules if (cause := rule(case)))
    if case.amp:
        yield from _in_the_arithmetic(case)
    if case.amp and case.device.accelerator:
        yield from _in_the_sizes(case)


def loads(case: Case) -> str:
    """Utilisation, against the baseline's."""
    own, before, facts = case.result.readings, case.baseline.readings, []
    for name, load, usual in (("GPU", own.gpu_util, before.gpu_util), ("CPU", own.cpu_util, before.cpu_util)):
        if load is not None:
            against = f" ({usual:.0f}% in {case.names[1]})" if case.amp and usual is not None else ""
            facts.append(f"{name} utilisation is {load:.0f}%{against}")
    return ", and ".join(facts)


def sizes(geometry: Geometry) -> str:
    return f"{geometry.inputs} to {geometry.outputs}"


def _starved(case: Case) -> Iterator[Cause]:
    read = case.result.readings
    if case.device.accelerator:
        if read.gpu_util is None or read.gpu_util >= IDLE_CARD_PERCENT:
            return
        evidence = f"{loads(case)}, so the card often waits."
    else:
        # Few programs fill a CPU, so this counts only where a gain is missing too.
        idle = read.cpu_util is not None and read.cpu_util < 100 * IDLE_CORES_SHARE * case.cores
        if not (idle and case.amp and 1 / NO_GAIN < case.speedup < NO_GAIN):
            return
        evidence = f"{loads(case)}, of {100 * case.cores}% at most, and the speed hardly differs."
    if case.result.timing.live_data:
        evidence += " A slow loader and launch overhead both look like this."
        yield Cause("input-bound", False, evidence, remedies.loader(case.result.cell, None))
    yield Cause("host-bound", False, evidence, remedies.overhead(case.framework))


def _crowded(case: Case) -> Iterator[Cause]:
    read, remedy = case.result.readings, remedies.leave_alone(case.device.accelerator)
    if case.device.accelerator:
        if (count := read.other_processes or 0) >= 0.5 and case.result.timing.schedule == "alone":
            yield Cause(
                "contended",
                False,
                f"The GPU was shared with {count:.0f} other {'process' if count < 1.5 else 'processes'}.",
                remedy,
            )
        return
    others, own = (read.others_cpu_util or 0) / 100, (read.cpu_util or 0) / 100
    if others >= BUSY_CORES_SHARE * case.cores and others + own >= CROWDED_SHARE * case.cores:
        yield Cause(
            "contended", False, f"Other processes kept {others:.1f} of {case.cores} cores busy.", remedy
        )


def _in_the_arithmetic(case: Case) -> Iterator[Cause]:
    speedup, found = case.result.speedup, case.result.engagement
    if (speedup.low if speedup.has_interval else case.speedup) >= NO_GAIN:
        return
    if case.caveat:
        remedy = remedies.stay_in_baseline(case.names[1], case.device.accelerator)
        evidence = f"It runs at {times(case.speedup)} the speed, and {case.caveat}."
        yield Cause("no-fast-path", False, evidence, remedy)
    share, remedy = found.tensor_core_share, remedies.fuse(case.framework)
    if found.macs == 0:
        yield Cause("little-matmul", False, "The model has no matmul, convolution or attention.", remedy)
    elif found.engaged and share is not None and share < FEW_TENSOR_CORES and not case.caveat:
        evidence = f"Kernels on tensor cores take {percent(share)} of the card's time."
        yield Cause("little-matmul", False, evidence, remedy)


def _in_the_sizes(case: Case) -> Iterator[Cause]:
    result, odd = case.result, case.result.audit.misaligned
    total = sum(each.macs for each in result.audit.operators if not each.backward)
    if odd and (share := sum(each.macs for each in odd) / total) >= MISALIGNED_SHARE:
        example = f"{odd[0].layer} ({sizes(odd[0].geometry)})"
        evidence = (
            f"{percent(share)} of the arithmetic has sizes that are not multiples of 8, as in {example}."
        )
        yield Cause("misaligned", False, evidence, remedies.PAD)
    peak, before = result.readings.peak_memory_bytes, case.baseline.readings.peak_memory_bytes
    state = STATE_BYTES * (result.engagement.parameters or 0)
    if (
        result.cell.mode == "train"
        and peak
        and before
        and peak > (1 - MEMORY_SAVED) * before
        and state >= before / 2
    ):
        evidence = (
            f"Memory is {size(peak)} against {size(before)} in {case.names[1]}; weights, "
            f"gradients and optimizer state take about {size(state)} or more."
        )
        yield Cause("memory-not-activations", False, evidence, remedies.SHRINK_STATE)
