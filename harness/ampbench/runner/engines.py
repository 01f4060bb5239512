"""Makes a comparison's engines ready before its first round."""

import shutil

from ampbench import plugins
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell
from ampbench.runner import environments
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.processes.commands import command
from ampbench.worker.engines.commands import Engine
from ampbench.worker.engines.exporting import export_model, missing_modules

BUILD_SECONDS = 1800.0  # beyond --timeout


def is_engine(cell: Cell) -> bool:
    return bool(cell.framework) and plugins.frameworks[cell.framework].takes_onnx


def prepare_engines(current: Round) -> dict[str, Outcome]:
    """Gives the cells that failed.

    Each step has a worker of its own, so that no timed one holds its memory.
    """
    launcher, failures = current.launcher, dict[str, Outcome]()
    engines = [
        cell for cell in current.cells if is_engine(cell) and cell.cell_id not in launcher.engine_times
    ]
    if (
        engines
        and not launcher.export_folder(engines[0]).exists()
        and not (export := _export(current, engines)).ok
    ):
        shutil.rmtree(launcher.export_folder(engines[0]), ignore_errors=True)
        return {cell.cell_id: export for cell in engines}
    for cell in engines:
        with running_workers(current._replace(cells=[cell])) as (runner,):
            runner.configure()
            making = command(Engine.make, cache_folder=str(environments.cache_folder().with_name("engines")))
            if times := runner.ask(making, "being built", BUILD_SECONDS):
                launcher.engine_times[cell.cell_id] = times
            else:
                failures[cell.cell_id] = runner.outcome
    return failures


def _export(current: Round, engines: list[Cell]) -> Outcome:
    plan, folder = current.launcher.plan, current.launcher.export_folder(engines[0])
    baseline = plan.cell[engines[0].baseline_id]
    if not current.launcher.has_installed(baseline):
        return Outcome("failed", "Its baseline did not start, so there is no model to export.")
    halved = (cell for cell in plan.comparisons()[baseline.comparison_id] if cell.format in ("fp16", "bf16"))
    widths = sorted({plan.format_of(cell).bits for cell in halved if is_engine(cell)})
    folder.mkdir(parents=True)
    with running_workers(current._replace(cells=[baseline])) as (runner,):
        runner.configure()
        if baseline.target.is_exported:
            path, shape = baseline.target.source, baseline.shape
            exporting = command(
                Engine.take_file, path=path, batch_size=baseline.batch_size, shape=shape, widths=widths
            )
        else:
            try:
                spare = _spare_packages(runner)
            except environments.InstallError as error:
                return Outcome("failed", f"The packages that export a model could not be installed. {error}")
            exporting = command(
                export_model,
                folder=str(folder),
                train_first=baseline.fresh,
                widths=widths,
                spare_packages=spare,
            )
        runner.ask(exporting, "being exported", BUILD_SECONDS)
        return runner.outcome


def _spare_packages(runner: WorkerRunner) -> str | None:
    """The user's own environment is never changed."""
    packages = plugins.frameworks[runner.cell.framework].export_packages
    if not runner.ask(
        command(missing_modules, names=[each.partition("=")[0] for each in packages]), "starting"
    ):
        return None
    return str(
        environments.ensure_spare(runner.round.launcher.python(runner.cell), packages, runner.round.progress)
    )
