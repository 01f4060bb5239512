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

    def saves_memory(result: CellResult) -> bool:
        change = speed.memory_change(result, results[0]) or 0
        return speed.is_the_same(result.speedup) and change <= -WORTHWHILE_SAVING

    eligible = sorted(filter(is_eligible, results[1:]), key=lambda result: -result.speedup.value)
    eligible = [
        result for result in eligible if result.cell.uncompressed_id != result.cell.baseline_id
    ] or eligible
    if best := next((result for result in eligible if result.speedup.is_clear_gain), None):
        return Recommendation(USE, best)
    if best := next((result for result in eligible if speed.is_unsettled(result.speedup)), None):
        return Recommendation(UNSURE, best)
    if best := next(filter(saves_memory, eligible), None):
        return Recommendation(USE, best)
    return Recommendation(STAY, eligible[0] if eligible else None)
