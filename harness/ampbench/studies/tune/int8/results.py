"""What became of the graph that the search chose, on data that the search did not see."""

from dataclasses import fields
from functools import cached_property
from typing import Any

from scipy.stats import binomtest

from ampbench.analysis.causes.case import Case
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.results import Analysis
from ampbench.studies.tune.int8.records import Int8Choice, Int8ChoiceRecord, Int8EvaluationRecord, Int8Goal

USABLE = ("recipe", "plain-amp", "fp32-is-faster")


class Int8Analysis(Analysis):
    @cached_property
    def goal(self) -> Int8Goal:
        return Int8Goal.of(self.plan)

    @cached_property
    def searched(self) -> CellResult:
        return [result for result in self.results.values() if result.cell.guides_search][-1]

    @cached_property
    def choice(self) -> Int8Choice:
        return next(
            iter(self.run.by_cell("worker", Int8ChoiceRecord)[self.searched.cell.cell_id]), Int8Choice()
        )

    @cached_property
    def evaluations(self) -> list[Int8EvaluationRecord]:
        return self.run.by_cell("evaluation", Int8EvaluationRecord)[self.searched.cell.cell_id]

    @cached_property
    def timed(self) -> list[CellResult]:
        return [result for result in self.results.values() if not result.cell.guides_search]

    @property
    def found(self) -> CellResult | None:
        """The cell that ran the search's choice, once it has been both judged and timed."""
        last = self.timed[-1] if self.timed and self.choice.has_int8 else None
        return last if last and last.ran and last.audit.errors.compared else None

    @property
    def in_fp32(self) -> CellResult:
        """The same engine's."""
        return [result for result in self.timed if result.cell.format == "fp32"][-1]

    @property
    def speedup(self) -> Estimate:
        """Over the same engine's fp32."""
        assert self.found
        timing = self.found.timing
        return timing.reference_speedup if self.found.cell.reference_id else timing.speedup

    @property
    def outcome(self) -> str:
        if self.timed and self.in_fp32.ran and not self.choice.has_int8:
            return "out-of-budget" if self.choice.out_of_budget else "impossible"
        if not (found := self.found) or not self.in_fp32.ran:
            return "failed"
        audit = found.audit
        error = audit.errors.output_error if audit.finiteness.outputs_finite else None
        if not self.goal.is_met_by(error, audit.predictions.agreement):
            return "not-validated"
        if self.speedup.is_clear_loss:
            return "fp32-is-faster"
        return "plain-amp" if found.cell.precision == "int8" else "recipe"

    @property
    def advised(self) -> CellResult | None:
        if self.outcome == "failed":
            return None
        return self.found if self.outcome in ("recipe", "plain-amp") else self.in_fp32

    def causes(self, case: Case) -> list[Cause]:
        """The second baseline here is the engine's fp32, and not TF32."""
        return [cause for cause in super().causes(case) if cause.id != "tf32-baseline"]

    @property
    def failed(self) -> bool:
        return self.outcome not in USABLE

    @property
    def agreement(self) -> Estimate | None:
        """Its interval is Wilson's, on the distinct inputs, since one input's predictions go together."""
        judged = self.found and self.found.audit.predictions
        if not judged or judged.agreement is None or not judged.rests_on:
            return None
        count = min(judged.rests_on.count, judged.predictions)
        low, high = binomtest(round(judged.agreement * count), count).proportion_ci(method="wilson")
        return Estimate(judged.agreement, min(low, judged.agreement), max(high, judged.agreement))

    @cached_property
    def products(self) -> dict[str, Any]:
        cell, found = self.searched.cell, self.found
        tuning: dict[str, Any] = {"workload": cell.workload, "mode": cell.mode, "precision": "int8"}
        tuning |= {"tolerance": self.goal.tolerance, "least_agreement": self.goal.agreement}
        tuning |= {field.name: getattr(self.choice, field.name) for field in fields(Int8Choice)}
        judged = found and found.audit.predictions
        speedup = self.speedup.or_none() if found else (None,) * 3
        tuning |= {
            "low_precision_share": found and found.engagement.low_precision_share,
            "error": found and found.audit.errors.output_error,
            "agreement": judged and judged.agreement,
            "distinct_inputs": judged and judged.rests_on and judged.rests_on.count,
            **dict(zip(("speedup", "speedup_low", "speedup_high"), speedup, strict=True)),
            "graph_file": found and found.serving.graph_file,
            "outcome": self.outcome,
        }
        return {"tuning": tuning}
