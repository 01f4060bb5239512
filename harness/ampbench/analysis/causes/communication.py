"""The cause that only ranks have. Every round tests it, by timing the same ranks without communication."""

from ampbench.analysis.causes.case import Case, Cause
from ampbench.analysis.figures import percent, significant, size, times

BOUND_SHARE, LEAST_SHARE = 0.25, 0.15  # of a step: over all rounds, and in each


def communication_bound(case: Case) -> Cause | None:
    row, before = case.row, case.baseline.row
    share = row.get("comm_share") or 0
    if share < BOUND_SHARE:
        return None
    evidence = (
        f"{significant(row['throughput'])} samples/s while the ranks average {size(row['comm_bytes'])} of "
        f"gradients a step, and {significant(row['silent_throughput'])} while they do not."
    )
    gain, speedup = 1 / (1 - share), None
    expectation = f"At most {times(gain)} the throughput with free communication"
    if case.amp and before.get("comm_share") is not None:
        speedup = case.speedup * gain * (1 - before["comm_share"])
        expectation += f", and then a speed-up of {times(speedup)} over {case.names[1]}"
    if not (confirmed := row["least_comm_share"] >= LEAST_SHARE):
        evidence += f" In one round the gap was under {percent(LEAST_SHARE)}."
    remedy = "Use a larger batch, accumulate gradients under no_sync(), or use a faster link."
    if not row["comm_bytes_saved"]:
        remedy = f"AMP does not shrink gradients, so compress them: try --comm-precision bf16. {remedy}"
    return Cause(
        "communication-bound",
        confirmed,
        evidence,
        remedy,
        share * row["step_seconds"],
        f"{expectation}.",
        gain,
        speedup,
    )
