"""Looks at a user's script or model before the first round, to learn what there is to measure."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ampbench.messages.scripts import OWN, SURVEYED_ROUNDS, ScriptSurvey
from ampbench.options import spelling
from ampbench.options.declared.work import MODE, PRECISION
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.forecasts import may_be_fake
from ampbench.plan.variants import with_own_precision, with_survey
from ampbench.protocols.workload import SERVING_MODES
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_alone
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.launcher import Launcher
from ampbench.runner.processes.process import command
from ampbench.runner.progress import Progress
from ampbench.runner.script_survey import surveyed
from ampbench.store.folder import LOGS
from ampbench.store.manifest import Manifest
from ampbench.store.records import AUDIT, RoundWriter
from ampbench.worker.engines.commands import Engine
from ampbench.worker.engines.exporting import survey_model
from ampbench.worker.forecasting import use_fake_weights


@dataclass(frozen=True)
class Survey:
    launcher: Launcher
    manifest: Manifest
    folder: Path
    progress: Progress

    def plan(self, procedure: Procedure) -> Plan:
        plan, asked = self.launcher.plan, self.manifest.request
        working = {name for name, found in self.manifest.environments.items() if not found.failure}
        for cells in plan.comparisons().values():
            first = cells[0]
            if first.unsupported or first.environment not in working:
                continue
            is_own = first.builder in plan.file_digests and first.framework == "torch"
            may_add = is_own and first.mode in SERVING_MODES and procedure.adds_models_precision
            if first.target.owns_loop:
                plan = self._with_script(plan, cells, procedure)
            elif first.target.is_exported or (may_add and PRECISION.name not in asked):
                plan = self._with_model(plan, cells)
        return plan

    def _with_script(self, plan: Plan, cells: list[Cell], procedure: Procedure) -> Plan:
        first, asked = cells[0], self.manifest.request
        seconds = SURVEYED_ROUNDS * plan.seconds_alone if procedure.will_time(plan) else 0
        baseline = replace(first, runs_as="fp32", format="fp32")
        look = partial(surveyed, baseline, first.mode if MODE.name in asked else "", seconds)
        may_fake = procedure.only_traces and may_be_fake(first, plan)
        found = look(partial(self._fake_worker, cuda_is_the_cpu=True)) if may_fake else None
        if not isinstance(found, ScriptSurvey):
            found = look(partial(self._worker, cuda_is_the_cpu=procedure.only_traces))
        if isinstance(found, ScriptSurvey):
            return with_survey(plan, cells, found, spelling.is_among(OWN, asked.get(PRECISION.name)))
        if found.met_a_full_disk:  # a plan would keep this failure for good
            raise OSError(found.reason)
        return plan.with_cells(cells, [replace(cell, failure=found) for cell in cells])

    def _with_model(self, plan: Plan, cells: list[Cell]) -> Plan:
        """If this fails, so will the first round, which says why."""
        target = cells[0].target
        looking = (
            command(Engine.survey_file, path=target.source) if target.is_exported else command(survey_model)
        )
        with self._worker(cells[0].in_one_worker()) as runner:
            came_as = runner.ask(looking, "being opened")
        return with_own_precision(plan, cells, came_as) if came_as else plan

    @contextmanager
    def _fake_worker(self, cell: Cell, **changes: object) -> Iterator[WorkerRunner]:
        with self._worker(cell, **changes) as runner:
            runner.ask(command(use_fake_weights), "being opened")
            yield runner

    @contextmanager
    def _worker(self, cell: Cell, **changes: object) -> Iterator[WorkerRunner]:
        with tempfile.TemporaryDirectory(prefix="ampbench-") as scratch:
            Path(scratch, LOGS).symlink_to(self.folder.absolute() / LOGS)  # its log is kept, and no record
            with closing(RoundWriter(Path(scratch), "survey", AUDIT)) as writer:
                current = Round([], self.launcher, writer, self.progress)
                with running_alone(current, replace(cell, cell_id=cell.comparison_id), **changes) as runner:
                    yield runner
