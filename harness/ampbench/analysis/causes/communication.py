"""The cause that only ranks have. Every round tests it, by timing the same ranks without communication."""

from ampbench.analysis.causes.case import Case
from ampbench.analysis.result import Cause
from ampbench.figures import percent, significant, size, times

BOUND_SHARE, LEAST_SHARE = 0.25, 0.15  # of a step: over all rounds, and in each
REMEDY = "Use a larger batch, accumulate gradients under no_sync(), or use a faster link."


def communication_bound(case: Case) -> Cause | None:
    own, before = case.result.scaling, case.baseline.scaling
    if not own.comm_share or (share := own.comm_share.value) < BOUND_SHARE:
        return None
    evidence = (
        f"{significant(case.result.throughput.value)} samples/s while the ranks average "
        f"{size(own.comm_bytes or 0)} of gradients a step, and {significant(own.silent_throughput or 0)} "
        "while they do not."
    )
    gain, speedup = 1 / (1 - share), None
    expectation = f"At most {times(gain)} the throughput with free communication"
    if case.amp and before.comm_share:
        speedup = case.speedup * gain * (1 - before.comm_share.value)
        expectation += f", and then a speed-up of {times(speedup)} over {case.names[1]}"
    if not (confirmed := (own.least_comm_share or 0) >= LEAST_SHARE):
        evidence += f" In one round the gap was under {percent(LEAST_SHARE)}."
    elif not (confirmed := own.comm_share.is_above(0)):
        evidence += " The rounds are too few or too noisy to be sure of that gap."
    remedy, lost = f"{_on_compression(case)} {REMEDY}".strip(), share * case.step_seconds
    return Cause("communication-bound", confirmed, evidence, remedy, lost, f"{expectation}.", gain, speedup)


def _on_compression(case: Case) -> str:
    if case.result.scaling.comm_bytes_saved:
        return ""
    if not case.compressed:
        return "AMP does not shrink gradients, so compress them: try --comm-precision bf16."
    sound = [each for each in case.compressed if each.trustworthy and each.verdict.numerics != "drift"]
    if not (faster := [each for each in sound if each.scaling.comm_speedup.is_clear_gain]):
        return "Compression showed no sound gain."
    best = max(faster, key=lambda each: each.scaling.comm_speedup.value)
    return (
        f"Compress the gradients: {best.cell.comm_precision} gave {times(best.scaling.comm_speedup.value)}."
    )
