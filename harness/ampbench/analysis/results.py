"""Works out each cell's result from a run's records. A study overrides what it measures differently."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ampbench.analysis import causes, scaling, timing, verdict
from ampbench.analysis.causes.case import Case, ExperimentRecord
from ampbench.analysis.engagement import engagement, with_inherited
from ampbench.analysis.findings import judge
from ampbench.analysis.findings.finding import Verdict
from ampbench.analysis.location import locations, work_of
from ampbench.analysis.option_use import option_use
from ampbench.analysis.readings import readings
from ampbench.analysis.remedies import recipe_for, trial_of
from ampbench.analysis.result import Cause, CellResult, Protected
from ampbench.analysis.ruling_out import ruled_out
from ampbench.analysis.serving import serving, with_graph
from ampbench.messages.outcome import NEVER_RAN, Outcome
from ampbench.messages.timing import BatchSeen
from ampbench.plan.cell import Cell
from ampbench.protocols.recipe import Recipe
from ampbench.store.record_types import (
    AuditRecord,
    BlockRecord,
    ExchangeRecord,
    GraphRecord,
    MissingRecord,
    RemedyRecord,
    UserCodeRecord,
    WorkerRecord,
)
from ampbench.store.records import AUDIT
from ampbench.store.stored_run import StoredRun
from ampbench.text import assignments

Results = Mapping[str, CellResult]  # by cell


class Analysis:
    def __init__(self, run: StoredRun) -> None:
        self.run, self.plan = run, run.manifest.plan
        self.workers, self.blocks = run.by_cell("worker", WorkerRecord), run.by_cell("block", BlockRecord)
        self._paces, self._missing = run.by_cell("pace", BlockRecord), run.by_cell("missing", MissingRecord)
        self._exchanges = run.by_cell("experiment", ExchangeRecord)
        self.experiments = run.by_cell("experiment", ExperimentRecord)
        self._second_audits = run.by_cell("cuda_audit", AuditRecord)
        self._remedies = run.by_cell("remedy", RemedyRecord)
        self._user_code = run.by_cell("user_code", UserCodeRecord)
        self._graphs = run.by_cell("graph", GraphRecord)
        self._locations = locations(self.plan)

    @cached_property
    def results(self) -> Results:
        found = {cell.cell_id: self.measure(cell) for cell in self.plan.cells}
        first_of_work: dict[str, CellResult] = {}
        # In the plan's order, so that a cell can take over the verdict of an earlier one.
        for cell_id, result in found.items():
            first = first_of_work.setdefault(work_of(result.cell), result)
            if result.ran or result.audit.errors.compared:
                found[cell_id] = self._judged(self._compared(result, first, found), found)
            found[cell_id] = self._with_findings(found[cell_id])
        for cell_id, unwanted in ruled_out(found.values(), self.plan).items():
            found[cell_id] = replace(found[cell_id], ruled_out=unwanted)
        return {cell_id: self._diagnosed(result, found) for cell_id, result in found.items()}

    @property
    def failed(self) -> bool:
        """An unsupported cell alone fails nothing, unless nothing else ran."""
        # A search is meant to find the limit, and a trial that fails is merely not kept.
        statuses = {
            result.outcome.status
            for result in self.results.values()
            if not result.cell.guides_search
            or not (result.outcome.status in ("oom", "timeout") or result.cell.variant)
        }
        return statuses - {"unsupported"} != {"ok"}

    @property
    def exit_status(self) -> int:
        """A negative one is the signal by which the command must end."""
        return int(self.failed)

    def attempts(self, cell: Cell) -> Sequence[WorkerRecord | AuditRecord]:
        """The records by which the cell's status stands or falls."""
        return self.workers[cell.cell_id]

    def measure(self, cell: Cell) -> CellResult:
        """From the cell's own records alone."""
        attempts, name = self.attempts(cell), cell.cell_id
        outcome = _outcome(cell, attempts, self.run.manifest.lost_jobs.get(cell.comparison_id))
        result = CellResult(cell, self._locations[name], outcome, cell.batch_size, assignments(cell.shape))
        told = self._user_code[name]
        stopped = list(dict.fromkeys(request for record in told for request in record.stopped))
        files = next((record.files for record in told if record.files), None)
        result = replace(result, protected=Protected(files, stopped or None))
        if not outcome.ok and not cell.untimed:
            return result
        audited = self.run.audit_of.get(name, AuditRecord()).arithmetic.script_changes
        timed_with = (change for worker in self.workers[name] for change in worker.script_changes)
        changes = dict.fromkeys([*timed_with, *audited])
        result = replace(result, script_changes=list(changes))
        pruned_only = self.run.audit_of.get(f"{cell.baseline_id}-sparse") if cell.is_pruned else None
        result = replace(
            result, serving=serving(self.workers[name], self.run.audit_of.get(name), pruned_only)
        )
        if graphs := self._graphs[name]:
            result = replace(result, serving=with_graph(result.serving, graphs[-1], self.run.folder))
        if attempts and (shape := (seen := _batch_seen(attempts[-1])).input_shape) is not None:
            result = replace(
                result, batch_size=seen.batch_size, shape=result.shape or "x".join(map(str, shape))
            )
        looked_at = [*attempts, self.run.audit_of.get(name, AuditRecord())]
        result = replace(
            result, usage=next(filter(None, (_batch_seen(one).usage for one in looked_at)), None)
        )
        if blocks := self.blocks[name]:
            timed = timing.own_timing(cell, self.workers[name], blocks, self.plan.confidence)
            device, samples = self.plan.devices[cell.device], self.run.samples_of(name)
            read = readings(cell, device, timed, self.workers[name], samples, self._missing[name])
            used = option_use(cell, self.experiments[name])
            result = replace(result, timing=timed, readings=read, option_use=used)
        if audit := self.run.audit_of.get(cell.uncompressed_id or name):
            number_format = self.plan.format_of(cell)
            result = replace(result, engagement=engagement(audit.arithmetic, cell, number_format))
            if audit.ok:
                result = replace(result, audit=audit, headroom=verdict.headroom(audit, number_format))
        return result

    def audited_elsewhere(self, cell: Cell, found: Results) -> list[CellResult]:
        """For a cell with no audit of its own: the earlier cells whose faults it must share."""
        if not cell.is_concurrent:
            return []
        alone = (result for result in found.values() if not result.cell.devices)
        return [result for result in alone if work_of(result.cell) == work_of(cell)]

    def causes(self, case: Case) -> list[Cause]:
        return causes.find_causes(case)

    def own_columns(self, result: CellResult) -> object:
        """A dataclass whose fields are this study's columns of the summary, or None."""
        return None

    @property
    def products(self) -> dict[str, Any]:
        """What the study gives beside its cells' results, as JSON values by name."""
        return {name: recipe.as_json() for name, recipe in self._recipes.items()}

    @property
    def recipe_names(self) -> dict[str, str]:
        """Gives, by the id of each cell that a recipe mends, that recipe's name among the products."""
        return {
            cell_id: name
            for cell_id, result in self.results.items()
            for name, recipe in self._recipes.items()
            if recipe == recipe_for(result) and self.products.get(name) == recipe.as_json()
        }

    @cached_property
    def _recipes(self) -> dict[str, Recipe]:
        found: dict[str, Recipe] = {}
        for recipe in filter(None, map(recipe_for, self.results.values())):
            if recipe not in found.values():
                found[f"recipe-{len(found) + 1}" if found else "recipe"] = recipe
        return found

    def _compared(self, result: CellResult, first_of_work: CellResult, found: Results) -> CellResult:
        cell, name = result.cell, result.cell.cell_id
        if not self.blocks[name]:
            return result
        result = replace(
            result, timing=timing.with_ratios(result, found, first_of_work, self.plan.confidence)
        )
        if not self._paces[name] or not result.timing.by_round:
            return result
        if cell.ranks == 1:
            return replace(
                result, scaling=scaling.at_once(result, self.plan, self.blocks[name], self._paces[name])
            )
        records = self._paces[name], self.workers[name], self._exchange(cell)
        return replace(result, scaling=scaling.over_ranks(result, self.plan, found, *records))

    def _exchange(self, cell: Cell) -> ExchangeRecord | None:
        audits = (record for record in self._exchanges[cell.cell_id] if record.round == AUDIT)
        return next(audits, None) if cell.ranks > 1 else None

    def _judged(self, result: CellResult, found: Results) -> CellResult:
        """A cell takes over the faults of those that were audited in its place."""
        cell, elsewhere = result.cell, self.audited_elsewhere(result.cell, found)
        judged = self._own_verdict(result, found[cell.baseline_id])
        if wrong := [other.verdict for other in reversed(elsewhere) if other.verdict.is_wrong]:
            judged = replace(max(wrong, key=lambda shared: shared.is_broken), first_bad_layer=None)
        elif result.scaling.members and not judged.is_broken and (exchange := self._exchange(cell)):
            judged = verdict.with_exchange(judged, exchange, cell.comm_precision)
        engaged = with_inherited(result.engagement, [other.engagement for other in elsewhere if cell.devices])
        return replace(result, verdict=judged, engagement=engaged)

    def _own_verdict(self, result: CellResult, baseline: CellResult) -> Verdict:
        cell = result.cell
        audited_id = cell.uncompressed_id or cell.cell_id
        if not (audit := self.run.audit_of.get(audited_id)):
            return verdict.of_own_check(result.timing)
        baseline_audit, is_baseline = self.run.audit_of.get(cell.baseline_id), audited_id == cell.baseline_id
        judged = judge(audit, baseline_audit, self.plan.format_of(cell), is_baseline).verdict
        untrained = (baseline_audit or audit).arithmetic.untrained
        return verdict.with_the_rounds(judged, result.timing, None if is_baseline else baseline, untrained)

    def _with_findings(self, result: CellResult) -> CellResult:
        """A cell that failed has them too, since its audit may have found why."""
        cell, plan, audits = result.cell, self.plan, self.run.audit_of
        if not (audit := audits.get(cell.uncompressed_id or cell.cell_id)) or cell.role == "baseline":
            return result
        baseline, tried = audits.get(cell.baseline_id), self._remedies[cell.cell_id]
        if second := self._second_audits[cell.cell_id]:
            result = replace(result, second_audit=verdict.second_audit(cell, plan, second[-1], baseline))
        trials = [
            replace(trial_of(record.remedy, record, baseline, cell, plan), lines=tuple(record.lines))
            for record in tried
        ]
        return replace(result, findings=judge(audit, baseline, plan.format_of(cell)).findings, trials=trials)

    def _diagnosed(self, result: CellResult, found: Results) -> CellResult:
        cell = result.cell
        if cell.is_supporting or cell.is_concurrent or not result.timing.by_round:
            return result
        baseline = found[cell.baseline_id]
        case = Case(
            result=result,
            baseline=baseline if baseline.ran else result,
            device=self.plan.devices[cell.device],
            cores=int(self.run.manifest.machine_of(cell)["cores"]),
            compressed=[
                other for other in found.values() if other.cell.uncompressed_id == cell.cell_id and other.ran
            ],
        )
        return replace(result, timing=timing.with_flops(result), causes=self.causes(case))


def _batch_seen(attempt: WorkerRecord | AuditRecord) -> BatchSeen:
    return attempt.arithmetic if isinstance(attempt, AuditRecord) else attempt


def _outcome(cell: Cell, attempts: Sequence[Outcome], lost_job: str | None) -> Outcome:
    if cell.unsupported:
        return Outcome("unsupported", cell.unsupported, finding=cell.finding)
    if cell.untimed and not attempts:
        return Outcome("unsupported", cell.untimed)
    if not attempts:
        return Outcome("failed", lost_job or NEVER_RAN)
    return next((attempt for attempt in attempts if not attempt.ok), attempts[-1])
