"""Runs each script's first steps as written, to learn what to measure."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ampbench.messages.scripts import OWN
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.scripts import with_cells, with_survey
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import running_workers
from ampbench.runner.processes.commands import command
from ampbench.runner.processes.launcher import Launcher
from ampbench.runner.progress import Progress
from ampbench.store.folder import LOGS
from ampbench.store.records import AUDIT, RoundWriter
from ampbench.worker.scripts.timing import survey_script


def survey_scripts(
    launcher: Launcher, usable: set[str], mode_was_given: bool, folder: Path, progress: Progress
) -> Plan:
    """`usable` names the environments that started."""
    plan = launcher.plan
    for cells in launcher.plan.comparisons().values():
        if cells[0].is_script and cells[0].environment in usable and not cells[0].unsupported:
            plan = _surveyed(plan, cells, mode_was_given, launcher, folder, progress)
    return plan


def _surveyed(
    plan: Plan, cells: list[Cell], mode_was_given: bool, launcher: Launcher, folder: Path, progress: Progress
) -> Plan:
    first = cells[0]
    as_written = replace(first, cell_id=first.comparison_id, precision="the script", runs_as=OWN, format=OWN)
    with tempfile.TemporaryDirectory(prefix="ampbench-") as scratch:
        Path(scratch, LOGS).symlink_to(folder.absolute() / LOGS)  # its log is kept, and no record
        writer = RoundWriter(Path(scratch), "survey", AUDIT)
        with closing(writer), running_workers(Round([as_written], launcher, writer, progress)) as (runner,):
            runner.configure(mode=first.mode if mode_was_given else "")
            survey = runner.ask(command(survey_script), "looking for its first steps")
    if survey:
        return with_survey(plan, first.comparison_id, survey)
    return with_cells(plan, cells, [replace(cell, failure=runner.outcome) for cell in cells])
