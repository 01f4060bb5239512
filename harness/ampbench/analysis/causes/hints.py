"""What a plain run's or a watched command's own figures suggest. No experiment backs any of it."""

from collections.abc import Iterator
from dataclasses import replace

from ampbench.analysis import figures
from ampbench.analysis.causes import arithmetic, feeding, remedies
from ampbench.analysis.causes.case import Case, Cause
from ampbench.analysis.figures import percent, times

IDLE_CARD_PERCENT, UNUSED_CARD_PERCENT = 70, 3
IDLE_CORES_SHARE = 0.6
NO_GAIN = 1.15
MISALIGNED_SHARE, FEW_TENSOR_CORES = 0.2, 0.2
STATE_BYTES = 12  # a parameter's weight, gradient and one optimiser value


def suggested(case: Case) -> Iterator[Cause]:
    yield from _starved(case)
    yield from _crowded(case)
    rules = [feeding.throttled, *[arithmetic.not_engaged, arithmetic.tf32_baseline] * case.amp]
    for cause in filter(None, (rule(case) for rule in rules)):
        yield replace(cause, confirmed=False)
    if case.amp:
        yield from _in_the_model(case)


def _loads(case: Case) -> str:
    """Utilisation, against the baseline's."""
    facts = []
    for name, key in (("GPU", "gpu_util"), ("CPU", "cpu_util")):
        own, before = case.row.get(key), case.baseline.row.get(key)
        if own is not None:
            against = f" ({before:.0f}% in {case.names[1]})" if case.amp and before is not None else ""
            facts.append(f"{name} utilisation is {own:.0f}%{against}")
    return ", and ".join(facts)


def _starved(case: Case) -> Iterator[Cause]:
    row, watched = case.row, case.row["mode"] == "run"
    load = row.get("gpu_util" if case.device.accelerator else "cpu_util")
    if load is None:
        return
    if case.device.accelerator:
        if watched and load < UNUSED_CARD_PERCENT:
            remedy = (
                "Run `ampbench doctor` with the command's interpreter, or name the card that it uses "
                "with --device."
            )
            yield Cause(
                "gpu-unused", False, f"{_loads(case)}, so the work is probably not on this card.", remedy
            )
            return
        if load >= IDLE_CARD_PERCENT:
            return
        evidence = f"{_loads(case)}, so the card often waits."
    else:
        # Few programs fill a CPU, so this counts only where a gain is missing too.
        if (
            load >= 100 * IDLE_CORES_SHARE * case.cores
            or not case.amp
            or not 1 / NO_GAIN < case.speedup < NO_GAIN
        ):
            return
        evidence = f"{_loads(case)}, of {100 * case.cores}% at most, and the speed hardly differs."
    if watched or row.get("live_data"):
        evidence += " A slow loader and launch overhead both look like this."
        yield Cause("input-bound", False, evidence, remedies.loader(row, None))
    yield Cause("host-bound", False, evidence, remedies.overhead(row["framework"]))


def _crowded(case: Case) -> Iterator[Cause]:
    row, remedy = case.row, remedies.leave_alone(case.device.accelerator)
    if case.device.accelerator:
        if (count := row.get("other_processes") or 0) >= 0.5 and row["schedule"] == "alone":
            yield Cause("contended", False, f"{count:.0f} other process(es) were on the card.", remedy)
        return
    others, own = ((row.get(name) or 0) / 100 for name in ("others_cpu_util", "cpu_util"))
    if others >= feeding.BUSY_CORES_SHARE * case.cores and others + own >= 0.75 * case.cores:
        yield Cause(
            "contended", False, f"Other processes kept {others:.1f} of {case.cores} cores busy.", remedy
        )


def _in_the_model(case: Case) -> Iterator[Cause]:
    row, before, baseline = case.row, case.baseline.row, case.names[1]
    if (row.get("speedup_low") or case.speedup) < NO_GAIN:
        if case.caveat:
            remedy = remedies.stay_in_baseline(baseline, case.device.accelerator)
            yield Cause(
                "no-fast-path",
                False,
                f"It runs at {times(case.speedup)} the speed, and {case.caveat}.",
                remedy,
            )
        share = row.get("tensor_core_share")
        if case.audit.get("macs") == 0:
            evidence = "The model has no matmul, convolution or attention."
            yield Cause("little-matmul", False, evidence, remedies.fuse(row["framework"]))
        elif row.get("engaged") and share is not None and share < FEW_TENSOR_CORES and not case.caveat:
            evidence = f"Kernels on tensor cores take {percent(share)} of the card's time."
            yield Cause("little-matmul", False, evidence, remedies.fuse(row["framework"]))
    if not case.device.accelerator:
        return
    total = sum(each["macs"] for each in case.audit.get("operators", []))
    odd = case.audit.get("misaligned", [])
    if odd and (odd_share := sum(each["macs"] for each in odd) / total) >= MISALIGNED_SHARE:
        example = f"{odd[0]['layer']} ({arithmetic.sizes(odd[0], 'geometry')})"
        evidence = (
            f"{percent(odd_share)} of the arithmetic has sizes that are not multiples of 8, as in {example}."
        )
        yield Cause("misaligned", False, evidence, remedies.PAD)
    peak, baseline_peak = row.get("peak_memory_bytes"), before.get("peak_memory_bytes")
    state = STATE_BYTES * (row.get("parameters") or 0)
    saved_little = peak and baseline_peak and peak > (1 - arithmetic.MEMORY_SAVED) * baseline_peak
    if row["mode"] == "train" and saved_little and state >= (baseline_peak or 0) / 2:
        evidence = (
            f"Memory is {figures.size(peak or 0)} against {figures.size(baseline_peak or 0)} in "
            f"{baseline}; weights, "
            f"gradients and optimiser state take about {figures.size(state)} or more."
        )
        yield Cause("memory-not-activations", False, evidence, remedies.SHRINK_STATE)
