"""Signs that a figure would not repeat: drift, outlying rounds, an unfinished warm-up, a wide interval."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from ampbench.analysis.estimate import geometric_mean
from ampbench.analysis.result import CellResult
from ampbench.store.record_types import BlockRecord

NOTICEABLE = math.log(1.1)
FEWEST_FOR_DRIFT, FEWEST_FOR_OUTLIERS, FEWEST_BLOCKS = 4, 5, 4
OUTLYING = 3.5 / 0.6745  # median absolute deviations, by Iglewicz and Hoaglin's rule
SLOW_IN_EVERY_ROUND = math.log(1.04)


def drift(throughputs: Mapping[int, float]) -> float | None:
    """The change from the first round to the last along a fitted line, if it is clear and large."""
    if len(throughputs) < FEWEST_FOR_DRIFT:
        return None
    (slope, _), covariance = np.polyfit(list(throughputs), np.log(list(throughputs.values())), 1, cov=True)
    change = slope * (max(throughputs) - min(throughputs))
    clear = abs(slope) > stdtrit(len(throughputs) - 2, 0.975) * math.sqrt(covariance[0, 0])
    return math.expm1(change) if clear and abs(change) >= NOTICEABLE else None


def outlying_rounds(values: Mapping[int, float]) -> list[int]:
    if len(values) < FEWEST_FOR_OUTLIERS:
        return []
    logs = np.log(list(values.values()))
    distances = np.abs(logs - np.median(logs))
    limit = max(OUTLYING * float(np.median(distances)), NOTICEABLE)
    return [number for number, distance in zip(values, distances, strict=True) if distance > limit]


def slow_start(blocks: list[BlockRecord]) -> float | None:
    """How much longer steps took in the first quarter of a worker's blocks, if they did in every round."""
    excess = []
    for number in sorted({block.round for block in blocks}):
        logs = np.log([block.seconds / block.steps for block in blocks if block.round == number])
        if len(logs) >= FEWEST_BLOCKS:
            excess.append(logs[: len(logs) // 4].mean() - logs[len(logs) // 2 :].mean())
    clear = len(excess) > 1 and min(excess) >= SLOW_IN_EVERY_ROUND and np.mean(excess) >= NOTICEABLE
    return math.expm1(np.mean(excess)) if clear else None


def widest(results: list[CellResult], confidence: float) -> float | None:
    """The largest half-width among a comparison's speed-ups or, with none, among its cells' own speeds."""
    speeds = (geometric_mean(result.timing.by_round.values(), confidence) for result in results)
    for estimates in ((result.speedup for result in results), speeds):
        if widths := [estimate.half_width for estimate in estimates if estimate.has_interval]:
            return max(widths)
    return None
