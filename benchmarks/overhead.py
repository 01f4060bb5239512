"""What the harness itself costs: an empty step, each framework against a bare loop, and the collectors.

Usage: python benchmarks/overhead.py [FRAMEWORK...]     on an otherwise idle machine
"""

import sys
from pathlib import Path

import numpy as np
from against_bare import against_bare
from own_plans import RUN

from ampbench import Task, plugins
from ampbench.analysis.estimate import mean
from ampbench.worker.data.feed import Feed
from ampbench.worker.experiments.turns import Repeated
from ampbench.worker.timing import TimedLoop

ROUNDS = 20
WITH_A_STEP = f"{Path(__file__).with_name('stepped_cnn.py')}:build"


def empty_step_seconds() -> float:
    """The timed loop and the feed, with no model."""
    feed = Feed(Task(None, [(np.zeros((16, 3)), None)] * 2), lambda array: array)
    return TimedLoop(Repeated(lambda: next(feed).samples, lambda: None)).block(200_000).seconds / 200_000


for framework in sys.argv[1:] or plugins.workloads["cnn"].builders:
    request = RUN.request(["cnn"], framework=framework, precision="fp32", device="cpu", seconds=1.5)
    outcome = against_bare(request, ROUNDS)
    empty = mean(100 * empty_step_seconds() / outcome.step_seconds for _ in range(5))
    print(f"{framework}: speed over a bare loop's {outcome} (target: includes 1, half-width 3%)")
    print("  an empty step over cnn's: {:.4f}% ({:.4f} to {:.4f}) (target: 0.1%)".format(*empty.or_none()))
    print(
        f"  the parent, collectors included, while blocks ran: {outcome.parent_share:.2%} of a "
        "core (target: 2%)"
    )
    if framework == "torch":
        request = RUN.request([WITH_A_STEP], precision="fp32", device="cpu", seconds=1.5, batch_size=16)
        outcome = against_bare(request, ROUNDS, bare_builder="stepped_cnn:with_a_loss")
        print(f"  with Task(step=...): {outcome} (target: 0.98)")
