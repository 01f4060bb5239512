"""Starts workers, showing each only ampbench and the run's plugins beside its own packages."""

import importlib.util
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from ampbench import plugins
from ampbench.masking import revealed
from ampbench.messages.scripts import ScriptSurvey
from ampbench.messages.timing import EngineTimes
from ampbench.plan import image_folder
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.device import Device, showing
from ampbench.protocols.finding import Finding
from ampbench.protocols.framework import Setting, Variables
from ampbench.protocols.ranks import Rendezvous
from ampbench.protocols.speed_options import PROCESS_OPTIONS
from ampbench.runner import environments
from ampbench.runner.processes.forking import ForkServer
from ampbench.runner.processes.nodes import JobNode
from ampbench.runner.processes.process import Command, WorkerFailure, WorkerProcess, command
from ampbench.runner.processes.ranks import RankPool, Ranks
from ampbench.runner.processes.supervision import afresh
from ampbench.runner.processes.workspaces import WorkerFolder, guard_for
from ampbench.runner.progress import Progress
from ampbench.worker.engines.commands import open_engine
from ampbench.worker.scripts.script import open_script
from ampbench.worker.session import Session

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
    def __init__(self, plan: Plan, stage: Path, cleanup: ExitStack, node: JobNode) -> None:
        self.plan = plan
        self.node = node
        self.findings: dict[tuple[str, str], list[Finding]] = {}  # of a build, by environment and device
        self.engine_times: dict[str, EngineTimes] = {}  # of the cells whose engines have been made
        self.warm_at_once: set[str] = set()  # the cells that have shown that one step warms them up
        self.stage = stage  # holds ampbench, for any interpreter to import
        self._cleanup = cleanup
        self._installations: dict[str, Installation] = {}
        self._fork_servers: dict[object, ForkServer] = {}
        self.ranks = cleanup.enter_context(closing(RankPool()))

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

    def python(self, cell: Cell) -> str:
        return self._installations[cell.environment].python

    def shared_folder(self) -> "tempfile.TemporaryDirectory[str]":
        """Even a worker that runs the user's code may write to this folder."""
        return tempfile.TemporaryDirectory(dir=self.stage)

    def folder_for(self, cell: Cell) -> WorkerFolder:
        runs_users_code = cell.builder in self.plan.file_digests and not is_engine(cell)
        return WorkerFolder(self.stage, guard_for(cell, self.plan) if runs_users_code else None)

    def export_folder(self, cell: Cell) -> Path:
        """This folder holds the graph that the comparison's engines share."""
        return self.stage / SCRATCH / f"{cell.comparison_id}.export"

    def setting(self, cell: Cell) -> Setting:
        device = self.plan.devices[cell.device]
        binding = device.binding(cell.framework)
        assert binding
        options = {name: str(value) for name, value in cell.options.items()}
        fixed = binding.name, device.uuid, cell.mode, cell.runs_as, cell.format, self.plan.seed
        held_in = "bf16" if self.plan.format_of(cell).is_scaled else cell.format
        return Setting(
            *fixed,
            options=options,
            keep_fp32=cell.keep_fp32 or (),
            edits=asdict(cell.edits),
            scratch=str(self.stage / SCRATCH / cell.cell_id),
            device_module=binding.module,
            autocast_rules=cell.autocast_rules,
            format_is_emulated=not device.accelerator and held_in in device.caveats,
            emulates_format=self.plan.emulates(cell),
            holds_batches=any(
                is_engine(other) and not other.unsupported for other in self.plan.comparison_of(cell)
            ),
        )

    def configuration(
        self, cell: Cell, batch_size: int | None = None, meeting: str = "", **changes: Any
    ) -> Command[None]:
        """Gives the command that opens the cell's target in a worker. `changes` are to its Setting."""
        setting = replace(self.setting(cell), **changes)
        if cell.target.owns_loop:
            arguments = list(map(revealed, shlex.split(str(cell.arguments["command_line"]))))
            known, source = asdict(cell.script or ScriptSurvey()), cell.target.source
            return command(
                open_script, setting=setting, source=source, arguments=arguments, known=known, meeting=meeting
            )
        if is_engine(cell):
            export, cap = str(self.export_folder(cell)), self.plan.memory_cap
            return command(open_engine, setting=setting, export=export, memory_cap=cap)
        images = None
        if self.plan.images:
            images = {name: cell.options[name] for name in ("workers", "prefetch")}
            images["listing"] = str(self.stage / LISTING)
        return command(
            Session.configure,
            setting=setting,
            builder=cell.builder,
            batch_size=batch_size or cell.batch_size,
            arguments={
                name: revealed(value) if isinstance(value, str) else value
                for name, value in (cell.arguments | cell.shape).items()
            },
            images=images,
            memory_cap=self.plan.memory_cap,
        )

    def variables(self, cell: Cell, shown: Sequence[Device] = ()) -> Variables:
        """Gives what the harness sets or passes on. A node's ranks are shown all its cards."""
        own: dict[str, str | None] = {}
        for option, variables in PROCESS_OPTIONS.items():
            if choice := cell.options.get(option):
                own |= {name: value if choice == "on" else None for name, value in variables.items()}
            else:  # the user's own, which are passed on so that they are recorded
                own |= {name: os.environ[name] for name in variables if name in os.environ}
        own |= showing(shown or [self.plan.devices[cell.device]])
        own |= plugins.frameworks[cell.framework].variables(self.setting(cell))
        if shown and cell.ranks > 1:  # they share the node's cores
            defaults = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // len(shown)))}
            defaults |= {"GLOO_SOCKET_IFNAME": "lo"} if self.plan.nodes == 1 else {}
            own |= {name: os.environ.get(name, defaults[name]) for name in defaults}
        return own

    def preload(self, cell: Cell, log: Path) -> ForkServer | None:
        """Has a fork server start on importing the cell's framework, unless one has or none can.

        This does not wait, so `start` must follow before anything is timed.
        """
        framework = plugins.frameworks[cell.framework]
        if not framework.forkable or not self.plan.fork:
            return None
        program, variables = self._invocation(cell)
        # Libraries may read a variable as they load, so a fork server is for cells that agree on all.
        key = cell.environment, frozenset(variables.items())
        if key not in self._fork_servers or self._fork_servers[key].is_lost:
            try:
                server = ForkServer(program, framework.adapter, variables, log)
            except OSError:  # a worker that starts afresh will meet the same fault, and report it
                return None
            self._fork_servers[key] = self._cleanup.enter_context(closing(server))
        return self._fork_servers[key]

    def start(
        self, cell: Cell, log: Path, progress: Progress, load: bool = True, shown: Sequence[Device] = ()
    ) -> WorkerProcess:
        """With `load`, the worker starts on importing its framework. This does not wait for its reply."""
        server = None if shown else self.preload(cell, log)
        if server and not server.becomes_ready(START_SECONDS, progress.tick):
            server.close()
            server = None
        worker = WorkerProcess(server.fork if server else afresh(*self._invocation(cell, shown)), log)
        if load:
            worker.send(command(Session.load, adapter=plugins.frameworks[cell.framework].adapter).message)
        return worker

    def start_ranks(
        self, cell: Cell, devices: Sequence[Device], port: int, logs: Sequence[Path], progress: Progress
    ) -> Iterator[WorkerProcess]:
        """Starts this node's. Every node must give the same port, and a new one runs the launcher again."""
        framework, started = plugins.frameworks[cell.framework], self.ranks.started
        assert framework.rank_launcher
        try:
            if port not in started:
                (python, entry), variables = self._invocation(cell, devices)
                meeting = Rendezvous(len(devices), self.plan.nodes, self.node.number, self.node.address, port)
                launch = [python, entry, "module", *framework.rank_launcher(meeting)]
                preloaded = framework.adapter if framework.forkable and self.plan.fork else ""
                started[port] = Ranks([*launch, entry, "rank", preloaded], variables, logs[0])
            started[port].await_ranks(len(devices), START_SECONDS, progress.tick)
        except (OSError, ValueError) as error:
            raise WorkerFailure("failed", f"The ranks could not be started: {error}.") from None
        for rank, log in enumerate(logs):
            yield WorkerProcess(started[port].start(rank), log)

    def unconfined(self, cell: Cell) -> tuple[str, dict[str, str]]:
        """Gives the interpreter and the variables for the user's own program, which sees every device."""
        (python, _), variables = self._invocation(cell)
        own = [*showing([self.plan.devices[cell.device]]), "PYTHONSAFEPATH"]
        variables = {name: value for name, value in variables.items() if name not in own}
        return python, variables | {name: os.environ[name] for name in own if name in os.environ}

    def _invocation(self, cell: Cell, shown: Sequence[Device] = ()) -> tuple[list[str], dict[str, str]]:
        python, installed = self._installations[cell.environment]
        merged = {**os.environ, **installed, **self.variables(cell, shown), "PYTHONSAFEPATH": None}
        variables = {name: value for name, value in merged.items() if value is not None}
        return [python, str(self.stage / ENTRY)], variables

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
def launching(plan: Plan, node: JobNode | None = None) -> Iterator[Launcher]:
    with ExitStack() as cleanup:
        stage = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ampbench-")))
        (stage / ENTRY).write_text(ENTRY_SOURCE)
        (stage / SCRATCH).mkdir()
        for source in _plugin_sources(plan):
            (stage / source.name).symlink_to(source)
        if plan.images:
            image_folder.write_listing(plan.images, stage / LISTING)
        yield Launcher(plan, stage, cleanup, node or JobNode())


def is_engine(cell: Cell) -> bool:
    return bool(cell.framework) and plugins.frameworks[cell.framework].takes_onnx


def _search_path(variable: str) -> list[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _foreign_variables() -> Variables:
    """Another interpreter keeps the user's PYTHONPATH, except what would give it the harness's numpy."""
    kept = [entry for entry in _search_path("PYTHONPATH") if not Path(entry, "numpy").is_dir()]
    return {"PYTHONPATH": os.pathsep.join(kept) or None, "PYTHONHOME": None}


def _plugin_sources(plan: Plan) -> list[Path]:
    adapters = {plugins.frameworks[python.framework].adapter for python in plan.interpreters.values()}
    builders = {cell.builder for cell in plan.cells if cell.builder} - set(plan.file_digests)
    references = {"ampbench", *adapters, *builders}
    sources = []
    for package in {reference.partition(":")[0].partition(".")[0] for reference in references}:
        # A package that is not here may be in the worker's own environment.
        if spec := importlib.util.find_spec(package):
            location = next(iter(spec.submodule_search_locations or []), str(spec.origin))
            sources.append(Path(location).absolute())
    return sources
