"""Which precision to use, and how sure that is."""

from typing import NamedTuple

from ampbench.analysis.result import CellResult
from ampbench.report.wording import speed

WORTHWHILE_SAVING = 0.1  # of the memory, for a precision that is only as fast as the baseline
USE, STAY, UNSURE = "use", "stay", "unsure"


class Recommendation(NamedTuple):
    decision: str
    best: CellResult | None  # the fastest whose results can be relied on, the baseline apart


def is_eligible(result: CellResult) -> bool:
    is_sound = result.trustworthy and result.verdict.numerics != "drift" and not result.did_not_engage
    return is_sound and result.cell.role in ("candidate", "reference") and bool(result.speedup)


def recommend(results: list[CellResult]) -> Recommendation:
    """Sending fp32's gradients compressed is no choice of precision, so it comes last."""
    eligible = sorted(filter(is_eligible, results[1:]), key=lambda each: -each.speedup.value)
    eligible = [each for each in eligible if each.cell.uncompressed_id != each.cell.baseline_id] or eligible
    if best := next((each for each in eligible if each.speedup.is_clear_gain), None):
        return Recommendation(USE, best)
    if best := next((each for each in eligible if speed.is_unsettled(each.speedup)), None):
        return Recommendation(UNSURE, best)
    for each in eligible:
        if (
            speed.is_the_same(each.speedup)
            and (speed.memory_change(each, results[0]) or 0) <= -WORTHWHILE_SAVING
        ):
            return Recommendation(USE, each)
    return Recommendation(STAY, eligible[0] if eligible else None)
