"""Signs that a figure would not repeat: drift, outlying rounds, an unfinished warm-up, a wide interval."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ampbench.analysis.figures import percent
from ampbench.analysis.frames import Row
from ampbench.analysis.intervals import half_width
from ampbench.plan.cell import Plan
from ampbench.text import listed

NOTICEABLE = math.log(1.1)
FEWEST_FOR_DRIFT, FEWEST_FOR_OUTLIERS, FEWEST_BLOCKS = 4, 5, 4
OUTLYING = 3.5 / 0.6745  # median absolute deviations, by Iglewicz and Hoaglin's rule
SLOW_IN_EVERY_ROUND = math.log(1.04)


def drift(throughputs: Mapping[int, float]) -> float | None:
    """The change from the first round to the last along a fitted line, if it is clear and large."""
    if len(throughputs) < FEWEST_FOR_DRIFT:
        return None
    rounds, logs = np.array(list(throughputs), float), np.log(list(throughputs.values()))
    rounds, logs = rounds - rounds.mean(), logs - logs.mean()
    slope = rounds @ logs / (rounds @ rounds)
    error = math.sqrt(((logs - slope * rounds) ** 2).sum() / (len(logs) - 2) / (rounds @ rounds))
    change = slope * np.ptp(rounds)
    clear = abs(slope) > stdtrit(len(logs) - 2, 0.975) * error
    return math.expm1(change) if clear and abs(change) >= NOTICEABLE else None


def outlying_rounds(values: Mapping[int, float]) -> list[int]:
    if len(values) < FEWEST_FOR_OUTLIERS:
        return []
    logs = np.log(list(values.values()))
    distances = np.abs(logs - np.median(logs))
    limit = max(OUTLYING * float(np.median(distances)), NOTICEABLE)
    return [number for number, distance in zip(values, distances, strict=True) if distance > limit]


def slow_start(blocks: pd.DataFrame) -> float | None:
    """How much longer steps took in the first quarter of a worker's blocks, if they did in every round."""
    rounds, steps = (
        blocks["round"].to_numpy(),
        blocks["seconds"].to_numpy(float) / blocks["steps"].to_numpy(float),
    )
    excess = []
    for number in np.unique(rounds):
        logs = np.log(steps[rounds == number])
        if len(logs) >= FEWEST_BLOCKS:
            excess.append(logs[: len(logs) // 4].mean() - logs[len(logs) // 2 :].mean())
    clear = len(excess) > 1 and min(excess) >= SLOW_IN_EVERY_ROUND and np.mean(excess) >= NOTICEABLE
    return math.expm1(np.mean(excess)) if clear else None


def widest(rows: list[Row]) -> float | None:
    """The largest half-width among a comparison's speed-ups or, with none, of its baseline's own speed."""
    for key in ("speedup", "throughput", "wall_seconds"):
        if widths := [
            half_width(row[f"{key}_low"], row[f"{key}_high"]) for row in rows if row.get(f"{key}_low")
        ]:
            return max(widths)
    return None


def warnings(row: Row) -> Iterator[str]:
    if change := row["drift"]:
        yield (
            f"its speed {'rose' if change > 0 else 'fell'} by {percent(abs(change))} over the "
            "rounds. Speed-ups "
            "are paired and bear that, but throughputs do not. Let the machine settle or cool, and run again."
        )
    if rounds := row["outlying_rounds"]:
        yield (
            f"round{'s' * (len(rounds) > 1)} {listed(map(str, rounds))} lay far from the others. Nothing was "
            "thrown away; stop other work, or add --rounds."
        )
    if excess := row["slow_start"]:
        yield (
            f"its first timed steps were {percent(excess)} slower than its later ones. Try a longer --warmup."
        )


def missed_width(rows: list[Row], plan: Plan) -> list[str]:
    width = widest(rows)
    if not plan.within or plan.growing or width is None or 100 * width <= plan.within:
        return []
    return [
        f"The time ran out at a half-width of {percent(width)}, short of the {plan.within:g}% asked for. "
        "Raise --budget, or stop other work."
    ]
