"""The cause that only ranks have. Every round tests it, by timing the same ranks without communication."""

from ampbench.analysis.causes.case import Case, Cause
from ampbench.analysis.figures import percent, significant, size, times
from ampbench.analysis.notes import trustworthy

BOUND_SHARE, LEAST_SHARE = 0.25, 0.15  # of a step: over all rounds, and in each
REMEDY = "Use a larger batch, accumulate gradients under no_sync(), or use a faster link."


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
    elif not (confirmed := bool(row["comm_share_low"])):
        evidence += " The rounds are too few or too noisy to be sure of that gap."
    remedy = f"{_on_compression(case)} {REMEDY}".strip()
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


def _on_compression(case: Case) -> str:
    if case.row["comm_bytes_saved"]:
        return ""
    if not case.compressed:
        return "AMP does not shrink gradients, so compress them: try --comm-precision bf16."
    sound = [row for row in case.compressed if trustworthy(row) and row.get("numerics") != "drift"]
    if not (faster := [row for row in sound if (row.get("comm_speedup_low") or 0) > 1]):
        return "Compression showed no sound gain."
    best = max(faster, key=lambda row: row["comm_speedup"])
    return f"Compress the gradients: {best['comm_precision']} gave {times(best['comm_speedup'])}."
