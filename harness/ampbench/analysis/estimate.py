"""Intervals from rounds. Steps and blocks share a process's luck, so they are never the evidence."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval. What is not known is NaN, and an estimate with no figure is false."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __bool__(self) -> bool:
        return not math.isnan(self.value)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    def is_above(self, level: float) -> bool:
        return self.low > level

    def is_below(self, level: float) -> bool:
        return self.high < level

    def includes(self, level: float) -> bool:
        return self.low <= level <= self.high

    @property
    def is_clear_gain(self) -> bool:
        return self.is_above(1)

    @property
    def is_clear_loss(self) -> bool:
        return self.is_below(1)

    @property
    def shows_no_difference(self) -> bool:
        """A ratio with no interval shows nothing, so for that this is false too."""
        return self.includes(1)

    @property
    def half_width(self) -> float:
        """Half the width of a ratio's interval, as a fraction of the ratio."""
        return math.sqrt(self.high / self.low) - 1

    def shortfall(self) -> "Estimate":
        """How far a ratio lies under 1."""
        return Estimate(1 - self.value, 1 - self.high, 1 - self.low)

    def widened(self, factor: float) -> "Estimate":
        return Estimate(self.value, self.low / factor, self.high * factor)

    def clipped(self, least: float, most: float) -> "Estimate":
        return Estimate(*(min(max(figure, least), most) for figure in vars(self).values()))  # NaN stays NaN

    def or_none(self) -> list[float | None]:
        return [None if math.isnan(figure) else figure for figure in vars(self).values()]


UNKNOWN = Estimate()


def mean(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    """Gives the mean with Student's interval. One value has no interval."""
    values = list(values)
    if len(values) < 2:
        return Estimate(*values)
    centre = fmean(values)
    margin = float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * math.sqrt(variance_of_mean(values))
    return Estimate(centre, centre - margin, centre + margin)


def variance_of_mean(values: Sequence[float]) -> float:
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values)


def geometric_mean(values: Iterable[float], confidence: float = CONFIDENCE) -> Estimate:
    logs = mean(map(math.log, values), confidence)
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))


def round_ratios(cell: Mapping[int, float], baseline: Mapping[int, float]) -> dict[int, float]:
    """Divides two throughputs round by round. Pairing cancels what the machine did to both in a round."""
    return {number: cell[number] / baseline[number] for number in cell if number in baseline}


def paired_ratio(
    cell: Mapping[int, float], baseline: Mapping[int, float], confidence: float = CONFIDENCE
) -> Estimate:
    return geometric_mean(round_ratios(cell, baseline).values(), confidence)


def unpaired_ratio(new: Sequence[float], base: Sequence[float]) -> Estimate:
    """Gives the ratio of two geometric means, with Welch's interval."""
    if not new or not base:
        return UNKNOWN
    sides = [list(map(math.log, values)) for values in (new, base)]
    ratio = math.exp(fmean(sides[0]) - fmean(sides[1]))
    if min(map(len, sides)) < 2:
        return Estimate(ratio)
    if not (variance := sum(map(variance_of_mean, sides))):
        return Estimate(ratio, ratio, ratio)
    freedom = variance**2 / sum(variance_of_mean(logs) ** 2 / (len(logs) - 1) for logs in sides)
    margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(variance)
    return Estimate(ratio, ratio, ratio).widened(math.exp(margin))
