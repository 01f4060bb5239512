"""Causes that leave the device waiting: the loader, the host, and other people's work."""

from statistics import fmean, geometric_mean

from ampbench.analysis.causes import remedies
from ampbench.analysis.causes.hints import BUSY_CORES_SHARE, CROWDED_SHARE
from ampbench.analysis.result import Cause
from ampbench.figures import percent, significant, times
from ampbench.studies.explain.trials import TestedCase, Trials

CLEAR_GAIN = 1.2  # over all rounds
ANY_GAIN = 1.05  # in every round
LOADER_ALONE_SHARE = 0.4  # of the time lost, that the loader alone must account for
DECODING_SHARE = 0.5  # of its workers' time on a core
FIXED_SHARE, LEAST_FIXED_SHARE = 0.6, 0.4
HOST_SHARE = 0.3
BUSY_CARD_PERCENT = 10


def _after(
    case: TestedCase, gain: float, baseline_gain: float | None, change: str
) -> tuple[str, float, float | None]:
    """What to expect, when the remedy speeds the cell and its baseline up by these factors."""
    text = f"{times(gain)} the throughput {change}"
    if not case.amp or baseline_gain is None:
        return f"{text}.", gain, None
    speedup = case.speedup * gain / baseline_gain
    return f"{text}, and then a speed-up of {times(speedup)} over {case.names[1]}.", gain, speedup


def _clear(gains: list[float]) -> bool:
    return bool(gains) and geometric_mean(gains) >= CLEAR_GAIN and min(gains) >= ANY_GAIN


def input_bound(case: TestedCase) -> Cause | None:
    trials, read = case.trials, case.result.readings
    alone = trials.typical(lambda each: each.loader_throughput)
    if not _clear(trials.cached_gains) or not alone:
        return None
    gain = geometric_mean(trials.cached_gains)
    if case.result.throughput.value / alone < LOADER_ALONE_SHARE * (1 - 1 / gain):
        return None  # the machine sped up between the two, since the loader is too quick to be the cause
    evidence = (
        f"{significant(case.result.throughput.value)} samples/s with the live loader, "
        f"{significant(gain * case.result.throughput.value)} "
        f"with cached batches, and {significant(alone)} from the loader alone."
    )
    cores, decoding = trials.typical(lambda each: each.loader_cores), None
    if cores is not None:
        decoding = cores >= DECODING_SHARE * min(
            max(trials.typical(lambda each: each.loader_workers) or 1, 1), case.cores
        )
        work = "decoding" if decoding else "waiting, as for a disk or a network"
        evidence += f" Alone it keeps {cores:.2f} cores busy, so it is {work}."
    room = case.device.accelerator and (cores or 0) < 0.75 * case.cores
    room |= not case.device.accelerator and (read.cpu_util or 0) < 75 * case.cores
    baseline_gain = geometric_mean(case.baseline_trials.cached_gains or [1])
    lost = case.step_seconds - trials.compute_seconds
    expected = _after(case, gain, max(baseline_gain, 1), "once the loader keeps up")
    return Cause(
        "input-bound", True, evidence, remedies.loader(case.result.cell, decoding, room), lost, *expected
    )


def _fixed_shares(trials: Trials) -> list[float]:
    """The share of the step that does not grow with the batch, in each round."""
    pairs = zip(
        trials.each(lambda each: each.resized_step_ratio),
        trials.each(lambda each: each.batch_factor),
        strict=True,
    )
    return [min(max(1 - (ratio - 1) / (factor - 1), 0), 1) for ratio, factor in pairs]


def _gain_from(trials: Trials, computing_gain: float) -> float:
    """Of the whole step, whose wait for input stays."""
    step, computing = trials.step_seconds, trials.compute_seconds
    return float(step / (step - computing + computing / computing_gain))


def _doubling_gain(trials: Trials) -> float | None:
    shares = _fixed_shares(trials)
    return _gain_from(trials, 2 / (2 - fmean(shares))) if shares else None


def host_bound(case: TestedCase) -> Cause | None:
    return max(
        filter(None, [_fixed_cost(case), _wrong_threads(case)]),
        key=lambda each: each.seconds or 0,
        default=None,
    )


def _fixed_cost(case: TestedCase) -> Cause | None:
    trials, shares = case.trials, _fixed_shares(case.trials)
    if not shares or fmean(shares) < FIXED_SHARE or min(shares) < LEAST_FIXED_SHARE:
        return None
    resized = "twice" if trials.each(lambda each: each.batch_factor)[0] > 1 else "half"
    ratio = fmean(trials.each(lambda each: each.resized_step_ratio))
    evidence = (
        f"A step with {resized} the batch takes {ratio:.2f} times as long, so {percent(fmean(shares))} "
        "of it is fixed cost."
    )
    expected = _after(
        case, _doubling_gain(trials) or 1, _doubling_gain(case.baseline_trials), "at twice the batch"
    )
    lost = fmean(shares) * trials.compute_seconds
    remedy = remedies.overhead(case.framework)
    if not trials.profiles:  # and so nothing tells the host's fixed cost from the device's
        return Cause("host-bound", False, evidence, remedy, lost, *expected)
    calls = fmean(sum(each.calls for each, _ in found) for found in trials.profiles)
    if trials.host_share >= HOST_SHARE:
        evidence += (
            f" Launching its {calls:,.0f} operators, and Python, take "
            f"{percent(trials.host_share)} of the step."
        )
        lost = min(lost, trials.host_share * trials.compute_seconds)
        return Cause("host-bound", True, evidence, remedy, lost, *expected)
    evidence += (
        f" Operators run for {percent(1 - trials.host_share)} of the step, so the host is not the limit: "
        "they are too small to fill the device, or work on the weights and not the batch."
    )
    return Cause("small-batch", True, evidence, "Use a larger batch.", lost, *expected)


def _wrong_threads(case: TestedCase) -> Cause | None:
    trials = case.trials
    if not _clear(trials.each(lambda each: each.threads_gain)):
        return None
    gain = geometric_mean(trials.each(lambda each: each.threads_gain))
    used, better = trials.each(lambda each: each.threads)[0], trials.each(lambda each: each.other_threads)[0]
    evidence = (
        f"On {case.cores} cores, the step is {times(gain)} as fast with the thread count at {better} "
        f"as at {used}."
    )
    remedy = f"Set OMP_NUM_THREADS={better}, and remove any call that sets the number of threads."
    baseline_gain = _gain_from(
        case.baseline_trials, geometric_mean(case.baseline_trials.each(lambda each: each.threads_gain) or [1])
    )
    expected = _after(case, _gain_from(trials, gain), baseline_gain, "with that count")
    return Cause("host-bound", True, evidence, remedy, trials.compute_seconds * (1 - 1 / gain), *expected)


def contended(case: TestedCase) -> Cause | None:
    """Others must show both while the cell waited and while it was timed."""
    trials, read = case.trials, case.result.readings
    if case.device.accelerator:
        loads = trials.each(lambda each: each.idle_gpu_util)
        if not loads or min(loads) < BUSY_CARD_PERCENT:
            return None
        taken = fmean(loads) / 100
        evidence = f"The card is {fmean(loads):.0f}% busy while ampbench's workers wait"
        evidence += (
            f", with {read.other_processes:.0f} other process(es) on it." if read.other_processes else "."
        )
    else:
        loads = trials.each(lambda each: each.idle_others_cores)
        timed = (read.others_cpu_util or 0) / 100
        crowded = timed + (read.cpu_util or 0) / 100 >= CROWDED_SHARE * case.cores
        if not loads or min(*loads, timed) < BUSY_CORES_SHARE * case.cores or not crowded:
            return None
        taken = fmean(loads) / case.cores
        evidence = (
            f"Other processes keep {fmean(loads):.1f} of {case.cores} cores busy while ampbench's "
            "workers wait, "
            f"and {timed:.1f} while this precision is timed."
        )
    gain = 1 + taken
    expectation = (
        f"Roughly {times(gain)} the throughput if time is shared evenly now; measure again when it is idle."
    )
    lost = case.step_seconds * (1 - 1 / gain)
    return Cause(
        "contended", True, evidence, remedies.leave_alone(case.device.accelerator), lost, expectation, gain
    )
