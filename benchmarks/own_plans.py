"""Runs cells that no command would put in one comparison."""

from pathlib import Path

import ampbench
from ampbench.analysis.frames import Row, rows
from ampbench.plan.cell import Plan
from ampbench.plan.request import Request
from ampbench.runner import execution
from ampbench.runner.participant import with_workers
from ampbench.runner.progress import Progress
from ampbench.runner.rounds import time_round
from ampbench.store.folder import claimed


def run_cells(request: Request, plan: Plan, folder: Path) -> list[Row]:
    with claimed(folder):
        execution.start(
            request, execution.Procedure(plan, with_workers(time_round)), folder, Progress(quiet=True)
        )
    return rows(ampbench.load(folder).summary)
