"""How numbers are written, the same in sentences, tables and plots."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ampbench.analysis.estimate import Estimate

WIDEST = 100  # of an interval that is written to the same decimal places at both ends


def significant(value: float, digits: int = 3) -> str:
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def ratio(estimate: "Estimate") -> tuple[str, str | None]:
    """Writes a ratio and its interval with enough digits to keep the bounds apart and on their side of 1."""
    value, low, high, decimals = estimate.value, estimate.low, estimate.high, _decimals(estimate.value)
    if not estimate.has_interval:
        return f"{value:.{decimals}f}", None

    if high > WIDEST * low:  # more digits would only suggest a precision that is not there
        return f"{value:.{decimals}f}", f"{_rough(low)} to {_rough(high)}"

    def misleads(places: int) -> bool:
        bounds = round(low, places), round(high, places)
        return bounds[0] == bounds[1] or bounds[0] == 0 or (1 in bounds and not estimate.shows_no_difference)

    most = decimals + 2
    while decimals < most and misleads(decimals):
        decimals += 1
    return f"{value:.{decimals}f}", f"{low:.{decimals}f} to {high:.{decimals}f}"


def ratio_with_interval(estimate: "Estimate") -> str:
    figure, interval = ratio(estimate)
    return f"{figure}x ({interval})" if interval else f"{figure}x"


def with_interval(estimate: "Estimate", write: Callable[[float], str], unit: str = "") -> str:
    interval = f" ({write(estimate.low)} to {write(estimate.high)})" if estimate.has_interval else ""
    return f"{write(estimate.value)}{unit}{interval}"


def share_with_interval(share: "Estimate") -> str:
    return with_interval(share, lambda value: str(round(100 * value)), "%")


def _rough(bound: float) -> str:
    if bound < 0.001:
        return "under 0.001"
    return "over 1,000" if bound > 1000 else significant(bound, 4 if 0.9 < bound < 1.1 else 2)


def _decimals(ratio: float) -> int:
    return 2 if 0.8 < ratio < 2 else max(0, 1 - math.floor(math.log10(ratio)))


def size(count: float) -> str:
    if 0 < count < 2**20:
        return f"{significant(count / 2**10)} KiB"
    return f"{significant(count / 2**30)} GiB" if count >= 2**30 else f"{significant(count / 2**20)} MiB"


def percent(share: float) -> str:
    """Only all of it is 100%, and only none of it 0%."""
    if share in (0, 1) or share > 1:
        return f"{share:,.0%}"
    if share > 0.99:
        return f"{math.floor(share * 1000) / 10:g}%"
    return "under 0.001%" if share < 1e-5 else f"{significant(100 * share, 2)}%"


def duration(seconds: float) -> str:
    seconds = round(seconds, 9) or 0.0  # any less is only what a subtraction left
    return f"{significant(seconds)} s" if seconds >= 1 else f"{significant(seconds * 1000)} ms"


def times(factor: float) -> str:
    return f"{factor:.{_decimals(factor)}f}x"


def flops(rate: float) -> str:
    return f"{significant(rate / 1e12)} TFLOP/s" if rate >= 1e12 else f"{significant(rate / 1e9)} GFLOP/s"
