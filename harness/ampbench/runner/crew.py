"""One node's share of a cell's workers. Its orders and answers are JSON, so it can be on another node."""

import math
import select
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ampbench.collectors.sampler import Sampler
from ampbench.plan.cell import Cell
from ampbench.runner.launcher import START_SECONDS, Launcher
from ampbench.runner.participant import diagnosed
from ampbench.runner.peers import Message
from ampbench.runner.process import MORE_TIME, TICK_SECONDS, WorkerFailure, WorkerProcess
from ampbench.runner.progress import Progress
from ampbench.store.records import Record

# After one worker fails, the others get this long to say whether theirs was the first fault.
GRACE_SECONDS = 1.0
BUILDING = "building the model"


class Crew:
    def __init__(self, cell: Cell, launcher: Launcher, folder: Path, progress: Progress) -> None:
        self._cell, self._launcher, self._folder, self._progress = cell, launcher, folder, progress
        count = len(cell.devices) // launcher.plan.nodes
        self._first = launcher.seat.number * count
        # Each worker's own view of the cell, by its rank over all nodes.
        self._members = {
            rank: replace(cell, device=cell.devices[rank]) for rank in range(self._first, self._first + count)
        }
        self._devices = {rank: launcher.plan.devices[member.device] for rank, member in self._members.items()}
        self._workers: dict[int, WorkerProcess] = {}
        self._samplers: dict[int, Sampler] = {}
        self._logs: dict[int, str] = {}
        self._port = 0
        self._cleanup = ExitStack()
        self._answer: Message = {}

    def carry_out(self, verb: str, **details: Any) -> Message:
        """Each of `replies`, `failures` and `records` is a list, whose items name their rank."""
        self._answer = {"replies": [], "failures": [], "records": []}
        getattr(self, f"_{verb}")(**details)
        if self._answer["failures"]:
            self.close()  # which ends other nodes' wait for these ranks
        return self._answer

    def close(self) -> None:
        self._cleanup.close()
        self._workers = {}

    def _start(self, log: str, port: int) -> None:
        self._port = port
        self._logs = {rank: log.removesuffix(".log") + f".rank-{rank}.log" for rank in self._members}
        paths = [self._folder / name for name in self._logs.values()]
        for path in paths:
            path.touch()
        launcher, progress, devices = self._launcher, self._progress, list(self._devices.values())
        if self._cell.ranks > 1:
            self._cleanup.enter_context(launcher.ranks.holding(port))
            started = launcher.start_ranks(self._members[self._first], devices, port, paths, progress)
        else:
            started = (
                launcher.start(each, path, progress)
                for each, path in zip(self._members.values(), paths, strict=True)
            )
        try:
            for rank, worker in zip(self._members, started, strict=True):
                self._workers[rank] = worker
                self._cleanup.callback(worker.kill)
                sampler = Sampler(worker.pid, self._devices[rank], partial(self._record, rank))
                self._samplers[rank] = self._cleanup.enter_context(closing(sampler))
        except WorkerFailure as failure:
            self._fail(self._first + len(self._workers), failure)
        else:
            self._collect(list(self._workers), "importing its framework", START_SECONDS, progress.tick)

    def _configure(self) -> None:
        for rank, worker in self._workers.items():
            changes = {}
            if self._cell.ranks > 1:
                index = 0 if self._devices[rank].on_host else rank - self._first
                changes = {"device_index": index, "seed": self._launcher.plan.seed + rank}
            worker.send("configure", **self._launcher.configuration(self._members[rank], None, **changes))
        self._collect(list(self._workers), BUILDING, self._launcher.plan.timeout, self._progress.tick)

    def _ask(
        self, name: str, stage: str, limit: float, arguments: list[Message | None], sampled: bool
    ) -> None:
        """`arguments` are by rank; one with None is left waiting."""
        asked = {rank: given for rank in self._workers if (given := arguments[rank]) is not None}
        samplers = [self._samplers[rank] for rank in asked] * sampled

        def tick() -> None:
            for sampler in samplers:
                sampler.sample()
            self._progress.tick()

        with ExitStack() as windows:
            for sampler in samplers:
                windows.enter_context(sampler.window())
            for rank, given in asked.items():
                self._workers[rank].send(name, **given)
            self._collect(list(asked), stage, limit, tick)

    def _stop(self, failed: bool) -> None:
        for worker in () if failed else self._workers.values():
            worker.dismiss()
        self.close()
        if failed:
            self._launcher.ranks.retire(self._port)

    def _collect(self, waiting: list[int], stage: str, limit: float, tick: Callable[[], None]) -> None:
        deadline, giving_up = time.monotonic() + limit, math.inf
        while waiting and time.monotonic() < min(deadline, giving_up):
            answering = select.select([self._workers[rank] for rank in waiting], [], [], TICK_SECONDS)[0]
            for rank in [
                each for each in waiting if self._workers[each] in answering or self._workers[each].ended
            ]:
                waiting.remove(rank)
                try:
                    reply = self._workers[rank].receive(stage, limit, tick)
                    self._answer["replies"].append(self._signed(rank, reply))
                except WorkerFailure as failure:
                    self._fail(rank, failure)
                    giving_up = min(giving_up, time.monotonic() + GRACE_SECONDS)
            if not answering:
                tick()
        if waiting and not self._answer["failures"]:
            for worker in self._workers.values():
                worker.write_stack()
            time.sleep(TICK_SECONDS)
            for rank in waiting:
                self._fail(rank, WorkerFailure("timeout", f"still {stage} after {limit:g} s. {MORE_TIME}"))

    def _fail(self, rank: int, failure: WorkerFailure) -> None:
        record = diagnosed(failure, self._members[rank], self._launcher, self._folder / self._logs[rank])
        self._answer["failures"].append(self._signed(rank, record | {"log": self._logs[rank]}))

    def _record(self, rank: int, kind: str, fields: Record) -> None:
        self._answer["records"].append(
            self._signed(rank, fields | {"kind": kind, "time": round(time.time(), 3)})
        )

    def _signed(self, rank: int, fields: Record) -> Record:
        return fields | {"rank": rank, "node": self._launcher.seat.number, "device": self._devices[rank].id}


def follow(launcher: Launcher, folder: Path, progress: Progress) -> None:
    """On any node but the first: carries out its orders until it says that the run is over."""
    (leader,), crews = launcher.seat.peers, {}
    with ExitStack() as cleanup:
        while order := leader.receive(math.inf):
            cell = launcher.plan.cell[order.pop("cell_id")]
            if order["verb"] == "start":
                launcher.install(cell, progress)
                crews[cell.cell_id] = cleanup.enter_context(closing(Crew(cell, launcher, folder, progress)))
            leader.send(crews[cell.cell_id].carry_out(**order))
