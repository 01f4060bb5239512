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


def geometric_mean(values: Iterable[float]) -> Estimate:
    """With Student's interval on the logarithms. One value has no interval."""
    logs = [math.log(value) for value in values]
    if not logs:
        return Estimate()
    centre = fmean(logs)
    if len(logs) == 1:
        return Estimate(math.exp(centre))
    half_width = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * stdev(logs) / math.sqrt(len(logs))
    return Estimate(math.exp(centre), math.exp(centre - half_width), math.exp(centre + half_width))


def paired_ratio(cell: Mapping[int, float], baseline: Mapping[int, float]) -> Estimate:
    """Of two throughputs by round. Pairing cancels what the machine did to both in a round."""
    return geometric_mean(cell[number] / baseline[number] for number in cell if number in baseline)
