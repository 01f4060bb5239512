"""Do the intervals mean what they say? False alarms, power, width, early stopping, and forked rounds.

Usage: python benchmarks/calibration.py [width|control|planted|stopping|forks ...]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from own_plans import RUN, run_cells
from scipy import stats

import ampbench
from ampbench.analysis.estimate import Estimate, geometric_mean, round_ratios
from ampbench.studies import within

CNN = {"precision": "fp32", "control": True, "device": "cpu", "no_audit": True}
BURSTS = """
import random, time
while True:
    time.sleep(random.expovariate(1))
    ends = time.monotonic() + random.expovariate(5)
    while time.monotonic() < ends: pass
"""


def repeated(count: int, slowdown: float, scratch: Path, **flags: float) -> list[dict]:
    """The control rows of this many comparisons of `cnn` with itself, one after another."""
    request = RUN.request(["cnn"], **CNN, **flags)
    plan, builder = RUN.plan(request), f"{Path(__file__).with_name('slowed_cnn.py')}:build"
    pair = tuple(
        replace(cell, builder=builder, arguments={"slowdown": slowdown if cell.role == "control" else 0})
        for cell in plan.cells
    )
    plan, found = replace(plan, cells=pair, file_digests={builder: ""}), []
    for number in range(count):
        started = time.perf_counter()
        _, row = run_cells(plan, scratch / str(number))
        ratio = Estimate(row["speedup"], row["speedup_low"], row["speedup_high"])
        found.append(row | {"ratio": ratio, "seconds": time.perf_counter() - started})
    return found


def false_alarms(found: list[dict]) -> str:
    count = sum(not row["ratio"].shows_no_difference for row in found)
    return f"a difference in {count} of {len(found)} (target: at most 4 of 40)"


def width(scratch: Path) -> None:
    found = repeated(40, 0, scratch)
    widths = np.quantile([row["ratio"].half_width for row in found], [0.5, 0, 1])
    rounds, seconds = (np.median([row[name] for row in found]) for name in ("rounds", "seconds"))
    print(f"A configuration against itself, by default: {false_alarms(found)}")
    print("  half-width: median {:.1%}, from {:.1%} to {:.1%} (target: 3%)".format(*widths))
    print(f"  median {rounds:.0f} rounds in {seconds:.0f} s, start-up included (target: 30)")


def control(scratch: Path) -> None:
    with ExitStack() as cleanup:
        cleanup.callback(cleanup.enter_context(subprocess.Popen([sys.executable, "-c", BURSTS])).kill)
        found = repeated(40, 0, scratch, seconds=0.5)
    print(f"The same in rounds of 0.5 s, beside a bursty process: {false_alarms(found)}")


def planted(scratch: Path) -> None:
    found = repeated(20, 0.1, scratch)
    count = sum(row["ratio"].is_clear_loss for row in found)
    mean = geometric_mean(row["speedup"] for row in found).value
    print(f"A 10% slowdown, by default: found in {count} of 20 (target: 18); mean {mean:.3f}x")


def coverage(spread: float, confidence: float, trials: int = 20_000, most: int = 120) -> float:
    """Of the interval at which --within 5 stops, for log ratios with this standard deviation."""
    logs, counts = np.random.default_rng(0).normal(0, spread, (trials, most)), np.arange(1, most + 1)
    means = logs.cumsum(1) / counts
    freedom = np.maximum(counts - 1, 1)
    variances = np.maximum((logs**2).cumsum(1) - counts * means**2, 0) / freedom
    margins = stats.t.ppf((1 + confidence) / 2, freedom) * np.sqrt(variances / counts)
    stops = ((np.expm1(margins) <= 0.05) & (counts >= within.FEWEST_ROUNDS) | (counts == most)).argmax(1)
    return float((np.abs(means) <= margins)[np.arange(trials), stops].mean())


def stopping(scratch: Path) -> None:
    for name, confidence in (("--within", within.CONFIDENCE), ("a plain 95% interval", 0.95)):
        found = [coverage(spread, confidence) for spread in (0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15, 0.3)]
        print(f"Simulated coverage on stopping early, {name}: {min(found):.1%} to {max(found):.1%}")


def forks(scratch: Path) -> None:
    """If rounds shared their template's luck, templates would differ by more than their rounds do."""
    links = [scratch / f"python-{number}" for number in range(5)]
    for link in links:
        link.symlink_to(sys.prefix)
    flags = {"precision": "bf16", "device": "cpu", "no_audit": True, "seconds": 0.5, "quiet": True}
    forked = ampbench.run("cnn", python={"torch": links}, rounds=8, out=scratch / "forked", **flags)
    fresh = ampbench.run("cnn", no_fork=True, rounds=10, out=scratch / "fresh", **flags)
    groups, (unforked,) = _log_ratios(forked), _log_ratios(fresh)
    centred = [each - each.mean() for each in groups]
    lag = sum(each[1:] @ each[:-1] for each in centred) / sum(each @ each for each in centred)
    print(
        f"bf16 over fp32, 5 templates of 8 rounds: p = {stats.f_oneway(*groups).pvalue:.2f} that "
        "they are alike"
    )
    print(f"  correlation of successive rounds {lag:+.2f} (independent ones give about -0.13, +-0.3)")
    spread = np.mean([each.var(ddof=1) for each in groups]) ** 0.5
    print(f"  spread of the log ratio: {spread:.3f} forked, {unforked.std(ddof=1):.3f} started afresh")
    for name, run in (("forked", forked), ("afresh", fresh)):
        ends = run.workers.groupby(["round", run.workers["cell_id"].str[:2]])["time"].max().sort_values()
        print(f"  a round of two configurations takes {ends.diff().median():.1f} s {name}")


def _log_ratios(run: ampbench.Run) -> list[np.ndarray]:
    results = run.analysis.results
    pairs = ((each, results[each.cell.baseline_id]) for each in results.values() if each.cell.is_amp)
    return [np.log([*round_ratios(*(each.timing.by_round for each in pair)).values()]) for pair in pairs]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (width, control, planted, stopping, forks)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
