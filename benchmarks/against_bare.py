"""Times a harness's cell, with its collectors on, in turns with a bare loop in the same interpreter."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from ampbench import plugins
from ampbench.analysis.estimate import Estimate, geometric_mean
from ampbench.figures import ratio_with_interval
from ampbench.messages.timing import WarmUp
from ampbench.options.request import Request
from ampbench.plan.planner import make_plan
from ampbench.runner import environments
from ampbench.runner.cells.base import Phase, Round
from ampbench.runner.cells.workers import running_workers
from ampbench.runner.processes.launcher import launching
from ampbench.runner.progress import Progress
from ampbench.store.records import RoundWriter
from ampbench.worker.timing import LEAD_IN_SECONDS

ROOT = Path(__file__).parents[1]


class Outcome(NamedTuple):
    speed: Estimate  # the harness's over the bare loop's
    step_seconds: float
    parent_share: float  # of a core, while the harness's blocks ran

    def __str__(self) -> str:
        return f"{ratio_with_interval(self.speed)}, half-width {self.speed.half_width:.1%}"


def against_bare(request: Request, rounds: int, bare_builder: str = "") -> Outcome:
    plan = make_plan(request)
    cell, progress = plan.cells[0], Progress(quiet=True)
    ratios, step_seconds, parent, timed = [], 0.0, 0.0, 0.0
    with ExitStack() as outer:
        folder = Path(outer.enter_context(tempfile.TemporaryDirectory()))
        (folder / "logs").mkdir()
        launcher = outer.enter_context(launching(plan))
        launcher.install(cell, progress)
        python = sys.executable
        if plan.interpreters[cell.environment].source == "managed":
            ways = plugins.frameworks[cell.framework].wheels(plan.devices[cell.device])
            python = environments.locate(cell.framework, ways, ()).python
        variables = os.environ | {"PYTHONPATH": f"{ROOT}/harness:{ROOT}/workloads"}  # and none of a worker's
        arguments = json.dumps({"batch_size": cell.batch_size} | cell.arguments | cell.shape)
        bare = outer.enter_context(
            subprocess.Popen(
                [
                    python,
                    ROOT / "benchmarks/bare_loops.py",
                    cell.framework,
                    bare_builder or cell.builder,
                    cell.mode,
                    arguments,
                ],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        )

        def bare_block(steps: int) -> float:
            print(steps, file=bare.stdin, flush=True)
            return float(bare.stdout.readline()) if steps else 0.0

        for number in range(1, rounds + 1):
            records = []
            with ExitStack() as cleanup:
                writer = cleanup.enter_context(closing(RoundWriter(folder, "bare", number, records.append)))
                (runner,) = cleanup.enter_context(running_workers(Round([cell], launcher, writer, progress)))
                print("round", file=bare.stdin, flush=True)
                runner.warm_up()
                bare_block(runner.record(WarmUp).warmup_steps)
                bare_seconds = 0.0
                while runner.timed_seconds[Phase()] < plan.seconds:
                    before = time.process_time()
                    runner.measure(Phase(), 0)
                    parent += time.process_time() - before
                    blocks = [record for record in records if record["kind"] == "block"]
                    if lead_in := round(LEAD_IN_SECONDS * blocks[-1]["steps"] / blocks[-1]["seconds"]):
                        bare_block(lead_in)
                    bare_seconds += bare_block(blocks[-1]["steps"])
                bare_block(0)
            ratios.append(bare_seconds / runner.timed_seconds[Phase()])
            timed += runner.timed_seconds[Phase()]
            step_seconds += runner.timed_seconds[Phase()] / sum(block["steps"] for block in blocks) / rounds
    return Outcome(geometric_mean(ratios), step_seconds, parent / timed)
