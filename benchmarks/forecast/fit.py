"""Fits the forecast's constants, and scores it on pairs that each fit did not see.

Usage: python benchmarks/forecast/fit.py [--write]
"""

import gzip
import json
import sys
from dataclasses import asdict, astuple, dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from traces import TRACES, read, work_of_timm, works_of_pair

from ampbench.analysis import forecast
from ampbench.analysis.forecast.speedup import Fit, speedup
from ampbench.analysis.forecast.step_time import Constants, StepOnCard
from ampbench.decoding import decode
from ampbench.devices.nvidia.cards import data_sheet, identify
from ampbench.messages.forecasts import StepTrace

STORED = Path(forecast.__file__).with_name("fit.json")
# Each constant's first guess, and the limits of what it can mean.
START = Constants(0.7, 0.2, 1, 0.85, 1.5, 0.5, 1, 40e-6, 20e-6)
LEAST = Constants(0.1, 0.01, 0.01, 0.3, 1, 0.01, 0.01, 1e-6, 1e-6)
MOST = Constants(1, 1, 10, 1, 10, 10, 10, 1e-3, 1e-3)
# A speed-up is what is asked for. A throughput also carries its source's software and data loader.
THROUGHPUT_WEIGHT = 0.3
USUAL_ERROR = 0.1  # beyond this, an error counts only in proportion
COVERAGE = 0.9
FAMILIES = {"resn": "resnet", "efficientnet": "efficientnet", "bert": "transformer"}


@dataclass(frozen=True, eq=False)
class Figure:
    """A published throughput, or a pair of them with the baseline first."""

    card: str  # all A100s count as one card, and so do all H100s
    family: str
    steps: list[StepOnCard]
    batches: list[int]
    throughputs: list[float]

    @property
    def is_pair(self):
        return len(self.steps) == 2

    def times(self, constants):
        return [step.time(constants, batch) for step, batch in zip(self.steps, self.batches, strict=True)]

    def errors(self, constants):
        """Of each throughput, as logarithms."""
        return np.log(
            np.divide(self.batches, [time.total for time in self.times(constants)]) / self.throughputs
        )

    def judged(self, fit):
        """Gives the published speed-up, its forecast with the range's ends, and AMP's error in throughput."""
        more = self.batches[1] / self.batches[0]
        found = speedup(*self.times(fit.constants), fit)
        published = self.throughputs[1] / self.throughputs[0]
        return (
            published,
            more * found.value,
            more * found.low,
            more * found.high,
            self.errors(fit.constants)[1],
        )


@cache
def traces():
    stored = json.loads(gzip.decompress(TRACES.read_bytes()))
    return {key: decode(trace, StepTrace) for key, trace in stored.items()}


def step(work, card, tf32=False):
    return StepOnCard(traces()[work.key], data_sheet(card), tf32)


def pairs(name):
    found = []
    for row in read(name):
        (baseline, amp), card, sides = works_of_pair(row), row["card"], ("baseline", "amp")
        family = next(family for part, family in FAMILIES.items() if part in row["model"])
        steps = [step(baseline, card, row["baseline"] == "tf32"), step(amp, card)]
        batches = [int(row[f"batch_{side}"]) for side in sides]
        throughputs = [float(row[f"{side}_samples_per_s"]) for side in sides]
        found.append(Figure(identify(card)[0], family, steps, batches, throughputs))
    return found


def timm_figures():
    return [
        Figure(
            row["card"],
            row["family"],
            [step(work_of_timm(row), row["card"])],
            [int(row["batch"])],
            [float(row["samples_per_s"])],
        )
        for row in read("timm-throughput")
    ]


def residuals(figures, constants):
    found = []
    for figure in figures:
        errors = figure.errors(constants)
        found += [*THROUGHPUT_WEIGHT * errors, *np.diff(errors)]
    return found


@cache
def fitted_constants(figures):
    start, *bounds = (np.log(astuple(constants)) for constants in (START, LEAST, MOST))
    solved = least_squares(
        lambda logs: residuals(figures, Constants(*np.exp(logs))),
        start,
        bounds=bounds,
        loss="soft_l1",
        f_scale=USUAL_ERROR,
        ftol=1e-4,
    )
    return Constants(*(float(f"{value:.3g}") for value in np.exp(solved.x)))


def quick_host(figures, constants):
    """No host was slower than the least time that any published step took for each of its operators."""
    return min(
        figure.batches[-1] / figure.throughputs[-1] / figure.times(constants)[-1].host for figure in figures
    )


def folds(figures, by):
    """Gives the figures without each card or family in turn, and the pairs that were left out."""
    for name in dict.fromkeys(getattr(figure, by) for figure in figures if figure.is_pair):
        rest = tuple(figure for figure in figures if getattr(figure, by) != name)
        yield rest, [figure for figure in figures if figure.is_pair and getattr(figure, by) == name]


def fitted(figures, by=("card", "family")):
    """The range's width comes only from errors on pairs that were left out of a fit."""
    needed = []
    for rest, left_out in (fold for kind in by for fold in folds(figures, kind)):
        constants = fitted_constants(rest)
        bare = Fit(constants, quick_host(rest, constants), spread=1)
        for published, _, low, high, _ in (pair.judged(bare) for pair in left_out):
            needed.append(max(low / published, published / high, 1))
    constants = fitted_constants(figures)
    spread = float(np.quantile(needed, COVERAGE))
    return Fit(constants, round(quick_host(figures, constants), 3), round(spread, 3))


def scores(judged):
    published, value, low, high, throughput = np.array(judged).T
    errors = np.abs(value / published - 1)
    return {
        "median error": (np.median(errors), 0, 0.1),
        "90th percentile": (np.quantile(errors, 0.9), 0, 0.3),
        "gain or no gain right": (np.mean((value > 1) == (published > 1)), 0.95, 1),
        "within the range": (np.mean((low <= published) & (published <= high)), 0.8, 0.95),
        "throughput's median error": (np.median(np.abs(np.expm1(throughput))), None, None),
    }


def report(title, judged):
    print(f"{title} ({len(judged)} pairs)")
    for name, (value, least, most) in scores(judged).items():
        verdict = "met" if least is not None and least <= value <= most else "MISSED"
        print(
            f"  {name:28}{value:6.1%}" + ("" if least is None else f"  {verdict} ({least:.0%} to {most:.0%})")
        )


def main():
    figures = (*pairs("published-speedups"), *timm_figures())
    for by in ("card", "family"):
        judged = []
        for rest, left_out in folds(figures, by):
            fit = fitted(rest, [by])
            judged += [pair.judged(fit) for pair in left_out]
        report(f"Each {by} left out in turn", judged)
    fit = fitted(figures)
    report("Other published pairs, never fitted", [pair.judged(fit) for pair in pairs("other-speedups")])
    print(text := json.dumps(asdict(fit), indent=2))
    if "--write" in sys.argv:
        STORED.write_text(f"{text}\n")


if __name__ == "__main__":
    main()
