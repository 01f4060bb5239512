"""One round of one comparison: a fresh worker for each cell, taking turns or running alone."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from ampbench.collectors.sampler import Sampler
from ampbench.plan.cell import Cell
from ampbench.runner.launcher import START_SECONDS, Launcher
from ampbench.runner.process import WorkerFailure, WorkerProcess
from ampbench.runner.progress import Progress
from ampbench.store.records import Record, RoundWriter
from ampbench.text import without_home

BLOCK_SECONDS = 0.25
WARMUP_SHARE = 0.25  # of the timed seconds, at the least


class Entrant:
    """A cell in a round. After a failure it ignores every call, so that the others carry on."""

    def __init__(
        self, cell: Cell, launcher: Launcher, writer: RoundWriter, progress: Progress, cleanup: ExitStack
    ) -> None:
        self.cell = cell
        self.record: Record = {
            "status": "ok",
            "log": writer.log_name(cell),
            "variables": launcher.variables(cell),
        }
        self.timed_seconds = 0.0
        self._launcher, self._plan = launcher, launcher.plan
        self._write = partial(writer.write, cell)
        self._progress = progress
        self._worker: WorkerProcess | None = None
        with self._surviving_failure():
            self._worker = launcher.start(cell, writer.folder / self.record["log"])
            cleanup.callback(self._worker.kill)
            sampler = Sampler(self._worker.pid, self._plan.devices[cell.device], self._write)
            self._sampler = cleanup.enter_context(closing(sampler))

    @property
    def running(self) -> bool:
        return self._worker is not None

    def wait_until_loaded(self) -> None:
        with self._surviving_failure():
            if self._worker:
                self._worker.receive("importing its framework", START_SECONDS, self._progress.tick)

    def prepare(self) -> None:
        cell = self.cell
        if "live_data" not in self.record:
            self.record |= self._ask(
                "prepare",
                "building the model",
                setting=asdict(self._launcher.setting(cell)),
                builder=cell.builder,
                batch_size=cell.batch_size,
                arguments=cell.arguments | cell.shape,
            )

    def warm_up(self) -> None:
        self.prepare()
        seconds = WARMUP_SHARE * self._plan.seconds
        block_seconds = min(BLOCK_SECONDS, seconds)
        self.record |= self._ask("warm_up", "warming up", seconds=seconds, block_seconds=block_seconds)

    def measure(self, seconds: float) -> None:
        """Times blocks back to back for this long; 0 gives one block."""
        if not self.running:
            return

        def tick() -> None:
            self._sampler.sample()
            self._progress.tick()

        with self._sampler.window():
            reply = self._ask("measure", "being timed", tick, seconds=seconds)
        for block in reply.get("blocks", []):
            self.timed_seconds += block["seconds"]
            self._write("block", block)

    def finish(self, schedule: str) -> None:
        self.record |= self._ask("finish", "finishing") | {"schedule": schedule}
        self._write("worker", self.record)
        if self._worker:
            self._worker.dismiss()
            self._worker = None

    def _ask(self, name: str, stage: str, tick: Callable[[], None] | None = None, **arguments: Any) -> Record:
        with self._surviving_failure():
            if self._worker:
                self._progress.doing(f"{self.cell.precision} is {stage}")
                self._worker.send(name, **arguments)
                limit = self._plan.timeout + (arguments["seconds"] if name == "measure" else 0)
                return self._worker.receive(stage, limit, tick or self._progress.tick)
        return {}

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailure as failure:
            self.record |= {key: without_home(text) for key, text in failure.record.items()}
            if self._worker:
                self._worker.kill()
                self._worker = None


def run_round(
    cells: list[Cell], launcher: Launcher, writer: RoundWriter, progress: Progress
) -> dict[str, Record]:
    """Returns each cell's worker record. No worker is left running, however this ends."""
    plan = launcher.plan
    first = (writer.number - 1) % len(cells)
    with ExitStack() as cleanup:
        # Imports overlap, since they leave the device alone; nothing is timed until all are done.
        progress.doing("starting workers")
        entrants = [
            Entrant(cell, launcher, writer, progress, cleanup) for cell in cells[first:] + cells[:first]
        ]
        for entrant in entrants:
            entrant.wait_until_loaded()
        schedule = plan.schedule
        if schedule == "auto":
            alone = plan.devices[cells[0].device].accelerator or _has_live_data(entrants)
            schedule = "alone" if alone else "turns"
        (_run_alone if schedule == "alone" else _take_turns)(entrants, plan.seconds)
    return {entrant.cell.cell_id: entrant.record for entrant in entrants}


def _has_live_data(entrants: list[Entrant]) -> bool:
    """A live loader would prefetch during the other workers' turns."""
    for entrant in entrants:
        entrant.prepare()
        if entrant.running:
            return bool(entrant.record["live_data"])
    return False


def _run_alone(entrants: list[Entrant], seconds: float) -> None:
    for entrant in entrants:
        entrant.warm_up()
        entrant.measure(seconds)
        entrant.finish("alone")


def _take_turns(entrants: list[Entrant], seconds: float) -> None:
    for entrant in entrants:
        entrant.warm_up()
    # Whoever is furthest behind goes next, so a fast cell's blocks spread among a slow one's.
    while waiting := [each for each in entrants if each.running and each.timed_seconds < seconds]:
        min(waiting, key=lambda entrant: entrant.timed_seconds).measure(0)
    for entrant in entrants:
        entrant.finish("turns")
