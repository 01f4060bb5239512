"""Judges each incident by its replays, and makes one recipe of the remedies that held."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ampbench.analysis import remedies
from ampbench.analysis.engagement import engagement
from ampbench.analysis.findings import located, operators
from ampbench.analysis.findings.finding import BROKEN, ModelFinding, Verdict, found
from ampbench.analysis.remedies import recipe_of
from ampbench.analysis.result import CellResult, Headroom, Trial
from ampbench.analysis.results import Analysis
from ampbench.messages.audits import Finiteness, RealSteps
from ampbench.messages.faults import Located, Place, Watched
from ampbench.messages.flights import NOT_FINITE, POISONED, SPIKE, Flight, Incident
from ampbench.messages.outcome import Outcome
from ampbench.messages.scripts import OWN
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import FORMATS
from ampbench.store.record_types import AuditRecord
from ampbench.store.stored_run import StoredRun
from ampbench.studies.launch.records import IN_FP32, Ending, ReplayRecord, incidents_of, read_flights

PRECISION, DATA, TRAINING = "precision", "data", "training"  # what may be to blame


@dataclass(frozen=True)
class Case:
    """An incident, and what its replays showed."""

    incident: Incident
    rank: int
    blame: str | None = None
    doubt: str | None = None  # if nothing is blamed, the id of the reason
    failure: str | None = None  # of a replay
    where: Place = field(default_factory=Place)
    cause: ModelFinding | None = None
    trials: list[Trial] = field(default_factory=list)
    fp32_loss: float | None = None

    @property
    def remedy(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.worked), None)


@dataclass(frozen=True)
class LaunchColumns:
    exit_status: int | None
    incidents: list[dict[str, Any]]
    overflow_forecast_step: int | None
    recorder_failure: str | None


class LaunchAnalysis(Analysis):
    def __init__(self, run: StoredRun) -> None:
        super().__init__(run)
        self.flights, name = read_flights(run.folder), self.plan.cells[0].cell_id
        self.flight = self.flights[0] if self.flights else Flight()
        self.ending = next(iter(run.by_cell("ending", Ending)[name]), None)
        self._replays = run.by_cell("replay", ReplayRecord)[name]
        cell, seen = (
            self.plan.cells[0],
            [self.flight.format, *(record.format for record in self._replays[:1])],
        )
        self.cell = replace(cell, format=next(filter(None, seen), "fp32")) if cell.runs_as == OWN else cell
        self.rising = next((flight for flight in self.flights if flight.rising_peak), None)
        self.recorder_failure = next((flight.failure for flight in self.flights if flight.failure), None)

    @property
    def exit_status(self) -> int:
        return self.ending.exit_status if self.ending else 0

    @cached_property
    def results(self) -> dict[str, CellResult]:
        return {self.cell.cell_id: self.measure(self.cell)}

    @cached_property
    def cases(self) -> list[Case]:
        return [self._case(step, ranks) for step, ranks in incidents_of(self.flights).items()]

    @cached_property
    def layer_peaks(self) -> dict[str, float]:
        """Gives the largest first. An incident's overflow counts, though no look may have met it."""
        peaks = [(peak, layer) for flight in self.flights for layer, peak in flight.layer_peaks.items()]
        for cause in (case.cause for case in self.cases if case.cause and self.cell.format == "fp16"):
            if cause.id == "overflow" and cause.where.layer and (fault := cause.facts.get("fault")):
                peaks += [(fault.value, cause.where.layer)] if fault.value else []
        largest = {layer: peak for peak, layer in sorted(peaks)}
        return dict(sorted(largest.items(), key=lambda item: -item[1]))

    def measure(self, cell: Cell) -> CellResult:
        flight, stretches = self.flight, self.flight.stretches
        outcome = Outcome("failed", "The script did not exit with 0.") if self.exit_status else Outcome()
        result = CellResult(cell, self._locations[cell.cell_id], outcome, None, "")
        steps = sum(stretch.steps for stretch in stretches)
        met_a_nan = any(case.incident.kind in (NOT_FINITE, POISONED) for case in self.cases)
        timing = replace(
            result.timing,
            steps=steps,
            skipped_steps=sum(stretch.skipped_steps for stretch in stretches),
            step_seconds=sum(stretch.seconds for stretch in stretches) / steps if steps else None,
            finite=flight.ends_sound and not met_a_nan if steps else None,
        )
        rooms = (Headroom(FORMATS["fp16"].largest / peak, layer) for layer, peak in self.layer_peaks.items())
        blamed = [case for case in self.cases if case.blame == PRECISION]
        return replace(
            result,
            timing=timing,
            headroom=next(rooms, Headroom()),
            # It is never "ok", since the steps that stayed finite were not compared with fp32's.
            verdict=Verdict(BROKEN, blamed[0].where.layer) if blamed else Verdict(None),
            findings=[case.cause for case in blamed if case.cause],
            trials=blamed[0].trials if blamed else [],
            script_changes=flight.script_changes,
        )

    def own_columns(self, result: CellResult) -> LaunchColumns:
        return LaunchColumns(
            self.ending.exit_status if self.ending else None,
            list(map(_row, self.cases)),
            self.rising.step_of_overflow if self.rising else None,
            self.recorder_failure,
        )

    @property
    def products(self) -> dict[str, Any]:
        """The recipe has what the launch itself kept in fp32, too."""
        mended = {
            case.incident.step: case.remedy
            for case in self.cases
            if case.remedy and not case.remedy.remedy.format
        }
        if not mended:
            return {}
        return {"recipe": recipe_of(self.cell, *mended.values()).as_json() | {"mends_steps": list(mended)}}

    def _case(self, step: int, ranks: list[tuple[int, Incident]]) -> Case:
        records = [record for record in self._replays if record.round == step]
        exact = next((record for record in records if record.how == IN_FP32), None)
        rank, incident = next((pair for pair in ranks if exact and pair[0] == exact.rank), ranks[0])
        case = Case(incident, rank, where=Place(step=step))
        own = [record for record in records if record.rank == rank]
        first = next(iter(own), None)
        if not incident.weights_finite:
            return replace(case, doubt="weights")
        if not first:
            return replace(case, doubt=incident.not_kept or "not-yet")
        if failed := next((record for record in (first, exact) if record and not record.replayed), None):
            return replace(case, doubt="failed", failure=failed.reason)
        if not exact or not exact.replayed or not first.replayed:
            return replace(case, doubt="not-again")
        if not exact.is_sound(incident):
            fault = exact.replayed.watched.forward_fault or exact.replayed.watched.backward_fault
            case = replace(case, fp32_loss=exact.replayed.loss)
            where = replace(fault.place, step=step) if fault else case.where
            if incident.batch_finite:
                return replace(case, blame=TRAINING, where=where)
            return replace(case, blame=DATA) if incident.batch_is_raw else replace(case, doubt="batch")
        tried = [record for record in own if record.remedy]
        trials = [self._trial(record, incident) for record in tried]
        held = next((record for record, trial in zip(tried, trials, strict=True) if trial.worked), None)
        cause = self._cause(first.replayed.watched, held, incident)
        return replace(
            case,
            blame=PRECISION,
            where=cause.where if cause else case.where,
            cause=cause,
            trials=trials,
            fp32_loss=exact.replayed.loss,
        )

    def _trial(self, record: ReplayRecord, incident: Incident) -> Trial:
        assert record.remedy
        share = None
        if record.replayed:
            work = replace(record.replayed.arithmetic, parameters=0)
            share = engagement(work, self.cell, FORMATS[record.format]).low_precision_share
        return Trial(record.remedy, record.is_sound(incident), share, tuple(record.lines))

    def _cause(self, watched: Watched, held: ReplayRecord | None, incident: Incident) -> ModelFinding | None:
        """This is the operator at which a NaN began, or else what the remedy took away."""
        number_format, step = FORMATS[self.cell.format], incident.step
        audit = AuditRecord(
            finiteness=Finiteness(outputs_finite=False), real_steps=RealSteps(scale_settled=False)
        )
        symptom = found("spike" if incident.kind == SPIKE else "not-finite/step", BROKEN, step=step)
        cause, fault = (
            None,
            None if incident.kind == SPIKE else watched.forward_fault or watched.backward_fault,
        )
        if fault:
            cause = operators.of_fault(fault, audit, number_format, Verdict.of(symptom))
        elif held and held.remedy and held.replayed and not held.remedy.format:
            gone = remedies.what_went_away(watched, held.replayed.watched, held.remedy)
            shown = replace(audit, located=Located(held.remedy, gone))
            cause = located.cause(shown, AuditRecord(), number_format, Verdict.of(symptom))
        return cause and replace(cause, where=replace(cause.where, step=step))


def _row(case: Case) -> dict[str, Any]:
    incident = case.incident
    return {
        **{
            name: getattr(incident, name)
            for name in ("kind", "step", "last_step", "steps", "poisoned", "file")
        },
        "rank": case.rank,
        "blame": case.blame,
        "cause": case.cause and case.cause.id,
        "where": vars(case.where),
        "mended": bool(case.remedy),
    }
