"""Runs cells that no command would put in one comparison."""

from pathlib import Path

import ampbench
from ampbench.plan.cell import Plan
from ampbench.report.summary import Row, rows
from ampbench.runner import execution
from ampbench.runner.progress import Progress
from ampbench.store.folder import claimed
from ampbench.studies import studies

RUN = studies()["run"]


def run_cells(plan: Plan, folder: Path) -> list[Row]:
    with claimed(folder):
        execution.start(
            execution.new_manifest(plan, "", {}),
            RUN.procedure_for(RUN.request()),
            folder,
            Progress(quiet=True),
        )
    return rows(ampbench.load(folder).summary)
