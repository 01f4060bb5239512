"""Takes each incident's step again: as it ran, in fp32, and with remedies until one of them holds."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from ampbench.analysis import remedies
from ampbench.errors import UsageError
from ampbench.messages.faults import Change, Place
from ampbench.messages.flights import INCIDENTS, SKIPPED, Incident, Replayed
from ampbench.messages.outcome import Outcome
from ampbench.messages.scripts import OWN, ScriptSurvey
from ampbench.plan.cell import Cell
from ampbench.plan.scripts import can_protect_files
from ampbench.protocols.precision import FORMATS
from ampbench.runner.audits.capture import fresh_worker
from ampbench.runner.audits.locating import MOST_SECONDS, MOST_TRIALS, smallest_set
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_alone
from ampbench.runner.processes.launcher import launching
from ampbench.runner.processes.process import command
from ampbench.runner.progress import Progress
from ampbench.runner.resume_checks import check_same_files
from ampbench.runner.script_survey import surveyed
from ampbench.store.manifest import Manifest
from ampbench.store.records import RoundWriter, finished_records
from ampbench.studies.launch import REPLACE_CASTS, words
from ampbench.studies.launch.records import (
    AS_IT_RAN,
    IN_FP32,
    WITH_A_REMEDY,
    ReplayRecord,
    incidents_of,
    read_flights,
)
from ampbench.worker.launch.replaying import replay_step

OF_A_RANK = re.compile(r"((LOCAL|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_\w+")
MOST_RANKS = 8  # whose batches are tried, for one step


def replay_incidents(manifest: Manifest, folder: Path, progress: Progress) -> None:
    """An incident that has been replayed is left alone, and one whose replay failed is tried again."""
    done = {record["round"] for record in finished_records(folder) if record.get("how") == IN_FP32}
    flights = read_flights(folder)
    kept = {
        step: [(rank, incident) for rank, incident in ranks if incident.file and incident.weights_finite]
        for step, ranks in incidents_of(flights).items()
    }
    if not (due := {step: ranks for step, ranks in kept.items() if ranks and step not in done}):
        return
    cell, known = manifest.plan.cells[0], None
    with _as_a_world_of_one(), launching(manifest.plan) as launcher:
        launcher.install(cell, progress)
        for step, ranks in due.items():
            progress.say(f"Replaying step {step:,}, with the script's writes thrown away")
            with closing(RoundWriter(folder, cell.comparison_id, step)) as writer:
                current, started = Round([cell], launcher, writer, progress), time.monotonic()
                if obstacle := _obstacle(manifest):
                    writer.write(cell, "replay", Outcome("failed", obstacle))
                else:
                    known = known or _survey(current, bool(manifest.request.get(REPLACE_CASTS.name)))
                    own_format = flights[0].format or known.own_format or "fp32"
                    flown = replace(
                        cell, script=known, format=own_format if cell.runs_as == OWN else cell.format
                    )
                    any(Replayer(current, flown, *pair).diagnose() for pair in ranks[:MOST_RANKS])
                writer.finish(time.monotonic() - started)


class Replayer:
    def __init__(self, current: Round, cell: Cell, rank: int, incident: Incident) -> None:
        self._round, self._cell, self._rank, self._incident = current, cell, rank, incident
        self._tried: dict[Change, ReplayRecord] = {}
        self._ends = time.monotonic() + MOST_SECONDS

    def diagnose(self) -> bool:
        """Gives False if the step does not go wrong with this rank's batch."""
        first = self._write(self._replay(AS_IT_RAN, self._cell, Change("search")))
        if not first.replayed or not first.shows_again(self._incident):
            return not first.replayed
        in_fp32 = replace(self._cell, runs_as="fp32", format="fp32")
        exact = first if self._cell.runs_as == "fp32" else self._replay(IN_FP32, in_fp32, Change("search"))
        if self._write(replace(exact, how=IN_FP32)).is_sound(self._incident) and self._cell.format != "fp32":
            self._mend(first.replayed)
        return True

    def _mend(self, seen: Replayed) -> None:
        """A layer comes before a line, since it slows no other operator and can be compiled."""
        watched = seen.watched
        place = fault.place if (fault := watched.forward_fault or watched.backward_fault) else Place()
        at_the_fault = [Change("layer", Place(place.layer))] if place.layer and place.layer[0] != "(" else []
        at_the_fault += [Change("line", Place(file=place.file, line=place.line))] if place.file else []
        if any(map(self._offer, at_the_fault)):
            return
        suspects, costs = remedies.suspect_lines(watched, FORMATS[self._cell.format].bits)
        lines: list[remedies.Site] = [*dict.fromkeys([*suspects, *sorted(costs, key=costs.__getitem__)])]
        needed = smallest_set(lines, lambda sites: self._holds(remedies.change_of(sites)))
        if not (needed and self._offer(remedies.change_of(needed))) and self._cell.format == "fp16":
            self._offer(Change("format", format="bf16"))

    def _holds(self, change: Change) -> bool:
        if change not in self._tried and len(self._tried) < MOST_TRIALS and time.monotonic() < self._ends:
            self._tried[change] = self._replay(WITH_A_REMEDY, self._cell, change)
        return change in self._tried and self._tried[change].is_sound(self._incident)

    def _offer(self, change: Change) -> bool:
        """Tries it and records that. One that leaves no arithmetic in 16 bits has mended nothing."""
        holds = self._holds(change)
        if not (record := self._tried.get(change)):
            return False
        self._write(replace(record, remedy=change, lines=remedies.lines_to_keep(change)))
        work = record.replayed.arithmetic.operators if record.replayed else []
        return holds and any(product.dtype.endswith("float16") for product in work)

    def _replay(self, how: str, cell: Cell, change: Change) -> ReplayRecord:
        """Only a run of skipped steps keeps its loss scale, at which a sound step may overflow too."""
        incident, own = self._incident, (change.place,) if change.kind == "line" else change.lines
        whole = Change("search", format=change.format, keep_fp32=change.layers, lines=own)
        replaying = command(
            replay_step,
            path=str(self._round.writer.folder.absolute() / INCIDENTS / str(incident.file)),
            step=incident.step,
            loss_scale=max(incident.loss_scale or 1, 1) if incident.kind == SKIPPED else 1,
        )
        with fresh_worker(self._round, cell, whole) as runner:
            replayed = runner.ask(replaying, "replaying the step")
        number_format = change.format or cell.format
        return ReplayRecord(
            **vars(runner.outcome), rank=self._rank, how=how, format=number_format, replayed=replayed
        )

    def _write(self, record: ReplayRecord) -> ReplayRecord:
        fields = {name: value for name, value in asdict(record).items() if name not in ("cell_id", "round")}
        self._round.writer.write(self._cell, "replay", fields)
        return record


def _obstacle(manifest: Manifest) -> str | None:
    if not manifest.plan.allow_writes and not can_protect_files():
        return words.NO_PROTECTION
    try:
        check_same_files(
            manifest.plan, advice="A replay needs the code that was trained, so undo the change."
        )
    except UsageError as error:
        return str(error)
    return None


def _survey(current: Round, replaces_casts: bool) -> ScriptSurvey:
    """If the script fails here, so will its replay, which says why."""

    def worker(cell: Cell, **changes: str) -> AbstractContextManager[WorkerRunner]:
        return running_alone(current, cell, **changes)

    found = surveyed(replace(current.cells[0], runs_as="fp32", format="fp32"), "train", 0, worker)
    known = found if isinstance(found, ScriptSurvey) else ScriptSurvey(mode="train")
    return replace(known, needs_casts_replaced=replaces_casts)


@contextmanager
def _as_a_world_of_one() -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if OF_A_RANK.fullmatch(name)}
    try:
        yield
    finally:
        os.environ.update(hidden)
