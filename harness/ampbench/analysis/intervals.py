"""Intervals from rounds. Steps and blocks share a process's luck, so they are never the evidence."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None

    def widened(self, factor: float) -> "Estimate":
        return Estimate(self.value, self.low and self.low / factor, self.high and self.high * factor)

    def named(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    """With Student's interval. One value has none."""
    values = list(values)
    if len(values) < 2:
        return Estimate(*values)
    centre = fmean(values)
    margin = stdtrit(len(values) - 1, (1 + confidence) / 2) * math.sqrt(variance_of_mean(values))
    return Estimate(centre, centre - margin, centre + margin)


def variance_of_mean(values: Sequence[float]) -> float:
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values)


def geometric_mean(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    return Estimate(
        *(None if log is None else math.exp(log) for log in mean(map(math.log, values), confidence))
    )


def round_ratios(cell: Mapping[int, float], baseline: Mapping[int, float]) -> dict[int, float]:
    """Of two throughputs by round. Pairing cancels what the machine did to both in a round."""
    return {number: cell[number] / baseline[number] for number in cell if number in baseline}


def paired_ratio(
    cell: Mapping[int, float], baseline: Mapping[int, float], confidence: float = CONFIDENCE
) -> Estimate:
    return geometric_mean(round_ratios(cell, baseline).values(), confidence)


def unpaired_ratio(new: Sequence[float], base: Sequence[float]) -> Estimate:
    """Of two geometric means, with Welch's interval."""
    if not new or not base:
        return Estimate()
    logs = [list(map(math.log, values)) for values in (new, base)]
    ratio = math.exp(fmean(logs[0]) - fmean(logs[1]))
    if min(map(len, logs)) < 2:
        return Estimate(ratio)
    variances = [variance_of_mean(each) for each in logs]
    if not sum(variances):
        return Estimate(ratio, ratio, ratio)
    freedom = sum(variances) ** 2 / sum(
        each**2 / (len(values) - 1) for each, values in zip(variances, logs, strict=True)
    )
    margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(sum(variances))
    return Estimate(ratio, ratio, ratio).widened(math.exp(margin))


def half_width(low: float, high: float) -> float:
    """Of a ratio's interval, as a fraction of the ratio."""
    return math.sqrt(high / low) - 1
