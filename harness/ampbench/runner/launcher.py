"""Starts workers, showing each only ampbench and the run's plugins beside its own packages."""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ampbench import plugins
from ampbench.plan import image_folder
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.finding import Finding
from ampbench.protocols.framework import Setting, Variables
from ampbench.runner import environments
from ampbench.runner.process import WorkerFailure, WorkerProcess, afresh
from ampbench.runner.progress import Progress
from ampbench.runner.template import Template

# Run as a script, it puts its own folder on the path, and not the current one.
ENTRY = "ampbench_worker.py"
SCRATCH = ".scratch"
LISTING = "images.json"
ENTRY_SOURCE = """\
import sys

if sys.version_info < (3, 10):
    sys.exit("A worker needs Python 3.10 or later, not %d.%d." % sys.version_info[:2])
if __name__ == "__main__":
    from ampbench.worker.main import main

    main()
"""
START_SECONDS = 300.0  # to import a framework; --timeout is for the workload


class Installation(NamedTuple):
    python: str
    variables: Variables


class Launcher:
    def __init__(self, plan: Plan, stage: Path, cleanup: ExitStack) -> None:
        self.plan = plan
        self.listing = stage / LISTING
        self.findings: dict[str, list[Finding]] = {}  # by environment, of its build
        self._stage = stage
        self._cleanup = cleanup
        self._installations: dict[str, Installation] = {}
        self._templates: dict[object, Template | None] = {}

    def install(self, cell: Cell, progress: Progress) -> None:
        """Finds or makes the cell's environment. Must come before `start`."""
        interpreter = self.plan.interpreters[cell.environment]
        if interpreter.source == "current":
            found = Installation(sys.executable, {})
        elif interpreter.path:
            found = Installation(str(Path(interpreter.path).expanduser()), _foreign_variables())
        else:
            found = self._managed(cell, interpreter.packages, progress)
        self._installations[cell.environment] = found

    def has_installed(self, cell: Cell) -> bool:
        return cell.environment in self._installations

    def setting(self, cell: Cell) -> Setting:
        device = self.plan.devices[cell.device]
        options = {name: str(value) for name, value in cell.options.items()}
        fixed = device.kind, device.uuid, cell.mode, cell.runs_as, cell.format, self.plan.seed
        return Setting(
            *fixed,
            options=options,
            keep_fp32=cell.keep_fp32 or (),
            scratch=str(self._stage / SCRATCH / cell.cell_id),
        )

    def variables(self, cell: Cell) -> Variables:
        """What the harness sets for the cell, apart from the paths of its environment."""
        return {
            "PYTHONUNBUFFERED": "1",  # or a crash loses the end of the log
            **self.plan.devices[cell.device].variables,
            **plugins.frameworks[cell.framework].variables(self.setting(cell)),
        }

    def start(self, cell: Cell, log: Path, progress: Progress, load: bool = True) -> WorkerProcess:
        """Starts a worker on importing its framework, and does not wait for its reply."""
        installation, framework = self._installations[cell.environment], plugins.frameworks[cell.framework]
        merged = {**os.environ, **installation.variables, **self.variables(cell), "PYTHONSAFEPATH": None}
        variables = {name: value for name, value in merged.items() if value is not None}
        command = [installation.python, str(self._stage / ENTRY)]
        start = afresh(command, variables)
        if framework.forkable and self.plan.fork:
            # Libraries may read a variable as they load, so a template serves only cells that agree on all.
            key = cell.environment, frozenset(variables.items())
            if key not in self._templates or not getattr(self._templates[key], "alive", True):
                self._templates[key] = self._template(
                    Template(command, framework.adapter, variables, log), progress
                )
            start = template.fork if (template := self._templates[key]) else start
        try:
            worker = WorkerProcess(start, log)
        except OSError as error:
            raise WorkerFailure("failed", f"The worker could not be started: {error}.") from None
        if load:
            worker.send("load", adapter=framework.adapter)
        return worker

    def _template(self, template: Template, progress: Progress) -> Template | None:
        self._cleanup.callback(template.close)
        if template.becomes_ready(START_SECONDS, progress.tick):
            return template
        template.close()
        return None

    def _managed(self, cell: Cell, packages: list[str], progress: Progress) -> Installation:
        wheels = plugins.frameworks[cell.framework].wheels
        assert wheels
        ways = wheels(self.plan.devices[cell.device])
        try:
            environment = environments.ensure(cell.framework, ways, packages, progress)
        except environments.InstallError as error:
            raise WorkerFailure("failed", f"Its environment could not be made. {error}") from None
        self._cleanup.enter_context(environment.held())
        variables = dict(_foreign_variables())
        if pattern := environment.record.get("library_folders", ways[0].library_folders):
            folders = sorted(map(str, environment.folder.glob(f"lib/python*/site-packages/{pattern}")))
            variables["LD_LIBRARY_PATH"] = os.pathsep.join([*folders, *_search_path("LD_LIBRARY_PATH")])
        return Installation(str(environment.python), variables)


@contextmanager
def launching(plan: Plan) -> Iterator[Launcher]:
    with ExitStack() as cleanup:
        stage = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ampbench-")))
        (stage / ENTRY).write_text(ENTRY_SOURCE)
        for source in _plugin_sources(plan):
            (stage / source.name).symlink_to(source)
        if plan.images:
            image_folder.write_listing(plan.images, stage / LISTING)
        yield Launcher(plan, stage, cleanup)


def _search_path(variable: str) -> list[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _foreign_variables() -> Variables:
    """Another interpreter keeps the user's PYTHONPATH, except what would give it the harness's numpy."""
    kept = [entry for entry in _search_path("PYTHONPATH") if not Path(entry, "numpy").is_dir()]
    return {"PYTHONPATH": os.pathsep.join(kept) or None, "PYTHONHOME": None}


def _plugin_sources(plan: Plan) -> list[Path]:
    references = {
        "ampbench",
        *(plugins.frameworks[each.framework].adapter for each in plan.interpreters.values()),
    }
    references |= {cell.builder for cell in plan.cells if cell.builder} - set(plan.file_digests)
    sources = []
    for package in {reference.partition(":")[0].partition(".")[0] for reference in references}:
        # A package that is not here may be in the worker's own environment.
        if spec := importlib.util.find_spec(package):
            location = next(iter(spec.submodule_search_locations or []), str(spec.origin))
            sources.append(Path(location).absolute())
    return sources
