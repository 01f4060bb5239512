"""Intervals from rounds. Steps and blocks share a process's luck, so they are never the evidence."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None

    def named(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean(values: Iterable[float]) -> Estimate:
    """With Student's interval. One value has none."""
    values = list(values)
    if len(values) < 2:
        return Estimate(*values)
    half_width = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * stdev(values) / math.sqrt(len(values))
    centre = fmean(values)
    return Estimate(centre, centre - half_width, centre + half_width)


def geometric_mean(values: Iterable[float]) -> Estimate:
    return Estimate(*(None if log is None else math.exp(log) for log in mean(map(math.log, values))))


def paired_ratio(cell: Mapping[int, float], baseline: Mapping[int, float]) -> Estimate:
    """Of two throughputs by round. Pairing cancels what the machine did to both in a round."""
    return geometric_mean(cell[number] / baseline[number] for number in cell if number in baseline)
