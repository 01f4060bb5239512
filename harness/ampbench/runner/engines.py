"""Makes a comparison's engines ready before its first round."""

import shutil
from pathlib import Path

from ampbench import plugins
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell
from ampbench.runner import environments
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_alone
from ampbench.runner.graphs import keep_graph
from ampbench.runner.processes.launcher import is_engine
from ampbench.runner.processes.process import command
from ampbench.worker.audit.splitting import ENOUGH_SAMPLES
from ampbench.worker.engines.commands import Engine
from ampbench.worker.engines.exporting import export_model, missing_modules

BUILD_SECONDS = 1800.0  # beyond --timeout
SAMPLES = "samples"  # among an engine's arguments: how many to read, if not the usual number


def prepare_engines(current: Round) -> dict[str, Outcome]:
    """Gives the cells that failed.

    Each step has a worker of its own, so that no timed one holds its memory.
    """
    launcher, failures = current.launcher, dict[str, Outcome]()
    engines = [cell for cell in filter(is_engine, current.cells) if cell.cell_id not in launcher.engine_times]
    if not engines:
        return {}
    folder = launcher.export_folder(engines[0])
    if not folder.exists() and not (export := _export(current, engines[0], folder)).ok:
        shutil.rmtree(folder, ignore_errors=True)
        return {cell.cell_id: export for cell in engines}
    kept: set[str] = set()
    for cell in engines:
        with running_alone(current, cell) as runner:
            making = command(Engine.make, cache_folder=str(environments.cache_folder().with_name("engines")))
            if not (made := runner.ask(making, "being built", BUILD_SECONDS)):
                failures[cell.cell_id] = runner.outcome
                continue
            launcher.engine_times[cell.cell_id], graph = made
            if not cell.is_supporting:
                runner.write("graph", keep_graph(graph, cell, current.writer.folder, kept))
    return failures


def _export(current: Round, engine: Cell, folder: Path) -> Outcome:
    plan = current.launcher.plan
    baseline = plan.cell[engine.baseline_id]
    if not current.launcher.has_installed(baseline):
        return Outcome("failed", "Its baseline did not start, so there is no model to export.")
    halved = (cell for cell in plan.comparison_of(engine) if cell.format in ("fp16", "bf16"))
    widths = sorted({plan.format_of(cell).bits for cell in halved if is_engine(cell)})
    samples = int(engine.arguments.get(SAMPLES, ENOUGH_SAMPLES))
    folder.mkdir(parents=True)
    with running_alone(current, baseline) as runner:
        if baseline.target.is_exported:
            path, shape, batch = baseline.target.source, baseline.shape, baseline.batch_size
            exporting = command(
                Engine.take_file, path=path, batch_size=batch, shape=shape, widths=widths, samples=samples
            )
        else:
            try:
                spare, into, fresh = _spare_packages(runner), str(folder), baseline.fresh
            except environments.InstallError as error:
                return Outcome("failed", f"The packages that export a model could not be installed. {error}")
            exporting = command(
                export_model,
                folder=into,
                train_first=fresh,
                widths=widths,
                samples=samples,
                spare_packages=spare,
            )
        runner.ask(exporting, "being exported", BUILD_SECONDS)
        return runner.outcome


def _spare_packages(runner: WorkerRunner) -> str | None:
    """Gives a folder with what the export lacks, since the user's own environment is never changed."""
    packages = plugins.frameworks[runner.cell.framework].export_packages
    names = [package.partition("=")[0] for package in packages]
    if not runner.ask(command(missing_modules, names=names), "starting"):
        return None
    python = runner.round.launcher.python(runner.cell)
    return str(environments.ensure_spare(python, packages, runner.round.progress))
