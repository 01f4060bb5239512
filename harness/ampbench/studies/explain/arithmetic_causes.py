"""Causes in what the device computes, and in what it holds."""

from statistics import fmean

from ampbench import figures
from ampbench.analysis.causes import precision, remedies
from ampbench.analysis.causes.hints import MEMORY_SAVED, sizes
from ampbench.analysis.findings.places import described
from ampbench.analysis.result import Cause
from ampbench.analysis.timing import PASSES
from ampbench.figures import duration, flops, percent, times
from ampbench.studies.explain.trials import HEAVY, PARTS, TestedCase, Trials
from ampbench.studies.explain.waiting_causes import HOST_SHARE
from ampbench.text import listed

FAST_PATH_GAIN = 1.25
LITTLE_SHARE = 1 / 3
GOOD_SPEEDUP = 1.5
SLOWER, ALWAYS_SLOWER, COSTLY_SHARE = 1.5, 1.2, 0.1
PADDING_GAIN, PADDING_SHARE = 1.2, 0.05
ACTIVATION_SHARE = 1 / 3
COSTLY_CAST_BYTES = 2**20


def _kernel_gain(case: TestedCase, kind: str) -> float | None:
    own, baseline = (each.flops(kind) for each in (case.trials, case.baseline_trials))
    return own / baseline if own and baseline else None


def _heavy_seconds(trials: Trials) -> float:
    return trials.share(*HEAVY) * trials.compute_seconds if trials.profiles else 0.0


def _saving(case: TestedCase, seconds: float, change: str) -> tuple[float, str, float, float]:
    """The cost and the expectation, when the remedy takes this much off the cell's step alone."""
    step = case.step_seconds
    gain = step / max(step - seconds, 0.05 * step)
    speedup = case.speedup * gain
    text = f"{times(gain)} the throughput {change}, for a speed-up of {times(speedup)} over {case.names[1]}."
    return max(seconds, 0), text, gain, speedup


def no_fast_path(case: TestedCase) -> Cause | None:
    gain = _kernel_gain(case, case.baseline_trials.main_kind)
    # The model's own operators overrule the probe.
    own, before = _heavy_seconds(case.trials), _heavy_seconds(case.baseline_trials)
    if gain is None or gain >= FAST_PATH_GAIN or (own and before / own >= GOOD_SPEEDUP):
        return None
    name, baseline = case.names
    rates = [
        f"a large {kind} runs at {flops(rate)} in {name} and "
        f"{flops(case.baseline_trials.flops(kind) or 0)} in {baseline}"
        for kind in HEAVY
        if (rate := case.trials.flops(kind))
    ]
    evidence = f"On this device {'; '.join(rates)}." + (f" The reason: {case.caveat}." if case.caveat else "")
    back = max(1 / case.speedup, 1)
    expectation = (
        f"{times(back)} the throughput back in {baseline}."
        if back > 1.1
        else f"The same speed in {baseline}."
    )
    remedy = remedies.stay_in_baseline(baseline, case.device.accelerator)
    return Cause("no-fast-path", True, evidence, remedy, max(own - before, 0), expectation, back, 1.0)


def not_engaged(case: TestedCase) -> Cause | None:
    cause, share = precision.not_engaged(case), case.result.engagement.low_precision_share
    gain = _kernel_gain(case, case.baseline_trials.main_kind)
    if not cause or gain is None or not case.baseline_trials.profiles or share is None:
        return cause
    saved = _heavy_seconds(case.baseline_trials) * (1 - share) * (1 - 1 / gain)
    return Cause(cause.id, True, cause.evidence, cause.remedy, *_saving(case, saved, "once it engages"))


def little_matmul(case: TestedCase) -> Cause | None:
    baseline = case.baseline_trials
    if not baseline.profiles or case.speedup >= GOOD_SPEEDUP:
        return None
    working = baseline.share(*PARTS)
    # Where the host is the limit, operators' times are mostly its overhead.
    if baseline.share(*HEAVY) >= LITTLE_SHARE * working or baseline.host_share >= 2 * HOST_SHARE:
        return None
    share = baseline.share(*HEAVY)
    ceiling = 1 / (1 - share)
    others = {
        name: fmean(each) for name, each in baseline.operator_seconds().items() if name not in PARTS.values()
    }
    heaviest = sorted(others, key=others.__getitem__, reverse=True)[:3]
    evidence = (
        f"Matmuls, convolutions and attention take {percent(share)} of the {case.names[1]} step's computing."
    )
    if heaviest:
        evidence += (
            f" The heaviest of the rest: {listed(f'{name} ({duration(others[name])})' for name in heaviest)}."
        )
    expectation = f"By Amdahl's law, at most {times(ceiling)} from faster matmuls, however fast."
    lost = min(sum(others.values()), case.trials.compute_seconds)
    return Cause(
        "little-matmul", True, evidence, remedies.fuse(case.framework), lost, expectation, None, ceiling
    )


def slow_operator(case: TestedCase) -> Cause | None:
    if not case.trials.profiles or not case.baseline_trials.profiles:
        return None
    explained = [PARTS[kind] for kind in HEAVY] if no_fast_path(case) else []
    before = {name: fmean(each) for name, each in case.baseline_trials.operator_seconds().items()}
    extra = {
        name: fmean(each) - before.get(name, 0)
        for name, each in case.trials.operator_seconds().items()
        if name not in explained
        and fmean(each) >= SLOWER * before.get(name, 0)
        and min(each) >= ALWAYS_SLOWER * before.get(name, 0)
    }
    slow = [
        name
        for name in sorted(extra, key=extra.__getitem__, reverse=True)
        if extra[name] >= COSTLY_SHARE * case.trials.compute_seconds
    ]
    if not slow:
        return None
    name, baseline = case.names
    facts = (
        f"{each}: {duration(extra[each] + before.get(each, 0))} a step in {name}, "
        + (f"{duration(before[each])} in {baseline}" if before.get(each) else f"none in {baseline}")
        for each in slow
    )
    advice = []
    if PARTS["cast"] in slow:
        advice.append(
            "Cast less: use a larger batch, keep runs of layers in one type, or for inference "
            "convert the weights once."
        )
    if operators := [each for each in slow if each != PARTS["cast"]]:
        advice.append(f"Keep {listed(operators)} in {baseline}, or try another layout or build.")
    saving = _saving(case, sum(extra[each] for each in slow), "without that extra time")
    return Cause(
        "slow-operator", True, f"Slower in {name} are {'; '.join(facts)}.", " ".join(advice), *saving
    )


def misaligned(case: TestedCase) -> Cause | None:
    timed = [entry for found in case.trials.each(lambda each: each.misaligned) for entry in found]
    helped = [entry for entry in timed if entry.seconds >= PADDING_GAIN * entry.padded_seconds]
    saved: float = PASSES[case.result.cell.mode] * sum(
        entry.seconds - entry.padded_seconds for entry in helped
    )
    saved = min(saved, _heavy_seconds(case.trials) or saved)
    if saved < PADDING_SHARE * case.trials.compute_seconds:
        return None
    facts = (
        f"{entry.layer} ({sizes(entry.geometry)}) takes {duration(entry.seconds)}, and "
        f"{duration(entry.padded_seconds)} when padded ({sizes(entry.padded)})"
        for entry in helped
    )
    evidence = f"In a forward pass, {'; '.join(facts)}."
    return Cause("misaligned", True, evidence, remedies.PAD, *_saving(case, saved, "when padded"))


def costly_cast(case: TestedCase) -> Cause | None:
    if not (cast := next(iter(case.trials.each(lambda each: each.costly_cast)), None)):
        return None
    held = sum((case.baseline_trials.memory_split or {}).values())
    if cast.copy_bytes - cast.source_bytes < max(COSTLY_CAST_BYTES, COSTLY_SHARE * held):
        return None
    source, copy, where = (
        figures.size(cast.source_bytes),
        figures.size(cast.copy_bytes),
        described(cast.place),
    )
    if cast.copies > 1:
        evidence = (
            f"Autocast copies one {source} tensor {cast.copies} times, first for {where}: {copy} in all."
        )
        remedy = (
            "Cast that tensor once yourself, with .to(torch.get_autocast_dtype(device)), and use the copy."
        )
    else:
        evidence = f"For {where}, autocast casts an expanded view of {source} into a {copy} copy."
        remedy = "Cast the tensor before you expand it, or let the operator broadcast it."
    return Cause("costly-cast", True, evidence, remedy, None, f"About {copy} less memory.")


def memory_not_activations(case: TestedCase) -> Cause | None:
    own, before = case.trials.memory_split, case.baseline_trials.memory_split
    if not own or not before or costly_cast(case):
        return None
    total, baseline_total = sum(own.values()), sum(before.values())
    share = before["activations"] / baseline_total
    if share >= ACTIVATION_SHARE or total <= (1 - MEMORY_SAVED) * baseline_total:
        return None
    parts = listed(f"{figures.size(size)} of {name}" for name, size in own.items() if size)
    evidence = (
        f"Activations are {percent(share)} of what a {case.names[1]} step holds. "
        f"{case.names[0]} holds {parts}: {figures.size(total)} against {figures.size(baseline_total)}."
    )
    expectation = (
        f"No change in speed. At this batch size AMP can save at most {percent(share / 2)} of that memory."
    )
    return Cause("memory-not-activations", True, evidence, remedies.SHRINK_STATE, None, expectation)
