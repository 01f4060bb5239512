"""What a search for fp32 layers found, and whether it may be relied on."""

from dataclasses import fields
from functools import cached_property
from typing import Any

from ampbench.analysis.results import Analysis
from ampbench.protocols.recipe import VERSION, WHOLE_MODEL
from ampbench.studies.tune.records import Choice, ChoiceRecord, EvaluationRecord, Goal
from ampbench.studies.tune.wording import verdict

USABLE = ("recipe", "plain-amp", "fp32-is-faster")


class TuneAnalysis(Analysis):
    @cached_property
    def goal(self) -> Goal:
        return Goal.of(self.plan)

    @cached_property
    def choice(self) -> Choice:
        return next(iter(self.run.by_cell("worker", ChoiceRecord)[self.plan.cells[0].cell_id]), Choice())

    @cached_property
    def evaluations(self) -> list[EvaluationRecord]:
        return self.run.by_cell("evaluation", EvaluationRecord)[self.plan.cells[0].cell_id]

    @property
    def outcome(self) -> str:
        choice = self.choice
        if choice.kept_fp32 is None:
            return "failed"
        if choice.error is None or choice.error > self.goal.tolerance:
            return "not-validated"
        if choice.needed_fp32 == [WHOLE_MODEL] or not choice.needed_share:
            return "out-of-budget" if choice.out_of_budget else "impossible"
        if choice.kept_fp32 == [WHOLE_MODEL]:
            return "fp32-is-faster"
        return "recipe" if choice.kept_fp32 else "plain-amp"

    @property
    def verdict(self) -> str:
        cell = self.plan.cells[0]
        if self.outcome != "failed":
            return verdict(self.outcome, self.choice, cell.precision, self.goal.tolerance)
        reason = next((worker.reason for worker in self.workers[cell.cell_id]), None)
        return f"Nothing was found. {cell.unsupported or reason or 'The search has not finished.'}"

    @property
    def failed(self) -> bool:
        return self.outcome not in USABLE

    @cached_property
    def products(self) -> dict[str, Any]:
        cell, choice = self.plan.cells[0], self.choice
        work = {"workload": cell.workload, "mode": cell.mode}
        goal: dict[str, object] = {"objective": self.goal.objective, "tolerance": self.goal.tolerance}
        goal["autocast_rules"] = cell.autocast_rules or self.plan.devices[cell.device].kind
        found = {field.name: getattr(choice, field.name) for field in fields(Choice) if field.repr}
        ending = {"error": choice.error, "outcome": self.outcome, "verdict": self.verdict}
        tuning = {**work, "precision": cell.precision, **goal, **found, **ending}
        if self.failed:
            return {"tuning": tuning}
        figures = {name: float(f"{tuning[name]:.3g}") for name in ("error", "low_precision_share")}
        recipe = {"recipe_version": VERSION, "precision": cell.precision, "keep_fp32": choice.kept_fp32}
        return {"tuning": tuning, "recipe": {**recipe, "found_for": {**work, **goal, **figures}}}
