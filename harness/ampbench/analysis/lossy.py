"""Judges int8 and pruning, which change a model by design, so that only their cost can count against them."""

from ampbench.analysis.result import Verdict
from ampbench.figures import percent
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

# Of the outputs. The first is a cosine of 0.99 with the baseline's, which quantisation tools commonly ask
# for.
HARMLESS_ERROR, GROSS_ERROR = 0.14, 0.5
ENOUGH_PREDICTIONS = 32  # for unharmed predictions to excuse an error between the two


def is_lossy(audit: AuditRecord, number_format: Format) -> bool:
    return audit.pruned or number_format.dtype == "int8"


def of_outputs(audit: AuditRecord) -> Verdict | None:
    error = audit.output_error or 0
    has_predictions = (
        max(audit.predictions, audit.metric_samples if audit.task_metric is not None else 0)
        >= ENOUGH_PREDICTIONS
    )
    if error > GROSS_ERROR or (error > HARMLESS_ERROR and not has_predictions):
        return Verdict(
            "broken" if error > GROSS_ERROR else "drift", f"The output is off by {percent(error)}."
        )
    if audit.calibrated_on_judged:
        return Verdict(
            "inconclusive", "The data has only one batch, so it was judged on what it was calibrated on."
        )
    return None


def remedy(audit: AuditRecord) -> str:
    if audit.pruned:
        return (
            "Fine-tune the model with the pruned weights held at 0. Pruning alone seldom keeps its accuracy."
        )
    return (
        "This model loses too much in int8. Use 16 bits or, in an engine, calibration data that is more "
        "like the real inputs."
    )
