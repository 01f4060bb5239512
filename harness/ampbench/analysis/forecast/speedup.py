"""A forecast speed-up, with the range that the forecast's past errors give it."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.forecast.step_time import Constants, StepTime
from ampbench.decoding import decode


@dataclass(frozen=True)
class Fit:
    constants: Constants
    quick_host: float  # the quickest published host's time for an operator, as a share of the fitted one's
    spread: float  # the factor by which the range reaches out on either side


@cache
def stored_fit() -> Fit:
    return decode(json.loads((files(__package__) / "fit.json").read_text()), Fit)


def speedup(baseline: StepTime, own: StepTime, fit: Fit) -> Estimate:
    """Nobody knows the host that the card will have, so the range also covers a quick one."""
    quick_baseline, quick_own = (time._replace(host=time.host * fit.quick_host) for time in (baseline, own))
    ratios = baseline.total / own.total, quick_baseline.total / quick_own.total
    return Estimate(ratios[0], min(ratios) / fit.spread, max(ratios) * fit.spread)
