"""Starts workers, showing each only ampbench and the run's plugins beside its own packages."""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ampbench import plugins
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.framework import Setting, Variables
from ampbench.runner.process import WorkerFailure, WorkerProcess

# Run as a script, it puts its own folder on the path, and not the current one.
ENTRY = "ampbench_worker.py"
ENTRY_SOURCE = 'if __name__ == "__main__":\n    from ampbench.worker.main import main\n\n    main()\n'
START_SECONDS = 300.0  # to import a framework; --timeout is for the workload


class Launcher:
    def __init__(self, plan: Plan, stage: Path) -> None:
        self.plan = plan
        self._stage = stage

    def setting(self, cell: Cell) -> Setting:
        device = self.plan.devices[cell.device]
        return Setting(device.kind, device.uuid, cell.mode, cell.runs_as, cell.format, self.plan.seed)

    def variables(self, cell: Cell) -> Variables:
        """Everything that the harness changes in a worker's environment."""
        return {
            "PYTHONUNBUFFERED": "1",  # or a crash loses the end of the log
            **self.plan.devices[cell.device].variables,
            **plugins.frameworks[cell.framework].variables(self.setting(cell)),
        }

    def start(self, cell: Cell, log: Path) -> WorkerProcess:
        """Starts a worker on importing its framework, and does not wait for its reply."""
        merged = {**os.environ, **self.variables(cell), "PYTHONSAFEPATH": None}
        variables = {name: value for name, value in merged.items() if value is not None}
        try:
            worker = WorkerProcess([sys.executable, str(self._stage / ENTRY)], variables, log)
        except OSError as error:
            raise WorkerFailure("failed", f"The worker could not be started: {error}.") from None
        worker.send("load", adapter=plugins.frameworks[cell.framework].adapter)
        return worker


@contextmanager
def launching(plan: Plan) -> Iterator[Launcher]:
    with tempfile.TemporaryDirectory(prefix="ampbench-") as directory:
        stage = Path(directory)
        (stage / ENTRY).write_text(ENTRY_SOURCE)
        for source in _plugin_sources(plan):
            (stage / source.name).symlink_to(source)
        yield Launcher(plan, stage)


def _plugin_sources(plan: Plan) -> list[Path]:
    references = {"ampbench", *(plugins.frameworks[cell.framework].adapter for cell in plan.cells)}
    references |= {cell.builder for cell in plan.cells if cell.builder} - set(plan.file_digests)
    sources = []
    for package in {reference.partition(":")[0].partition(".")[0] for reference in references}:
        # A package that is not here may be in the worker's own environment.
        if spec := importlib.util.find_spec(package):
            sources.append(
                Path(next(iter(spec.submodule_search_locations or []), str(spec.origin))).absolute()
            )
    return sources
