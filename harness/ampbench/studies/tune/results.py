"""What a search for fp32 layers found, whether it may be relied on, and how that is put into words."""

from dataclasses import fields
from functools import cached_property
from typing import Any

from ampbench.analysis.results import Analysis
from ampbench.figures import percent, significant
from ampbench.protocols.recipe import LEAST_HEADROOM, LOSS, WHOLE_MODEL, Recipe
from ampbench.studies.tune.records import Choice, ChoiceRecord, EvaluationRecord, Goal
from ampbench.text import counted, listed

USABLE = ("recipe", "plain-amp", "fp32-is-faster")
LAYERS_NAMED = 8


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
        recipe = Recipe(cell.precision, choice.kept_fp32 or []).as_json()
        return {"tuning": tuning, "recipe": {**recipe, "found_for": {**work, **goal, **figures}}}


def verdict(outcome: str, choice: Choice, name: str, tolerance: float) -> str:
    plain, limit = f"Plain {name} gives {_error(choice.plain_error)}.", f"{tolerance:g}"
    if choice.plain_raises:
        plain = f"Plain {name} raises an exception."
    errors = f"{_error(choice.search_error)} on the search's {counted(choice.search_batches, 'batch')}"
    if choice.validation_batches:
        errors += (
            f", and {_error(choice.validation_error)} on {counted(choice.validation_batches, 'batch')} that "
            "it "
            "never saw"
        )
    if outcome in ("impossible", "out-of-budget"):
        remedy = "Loosen --tolerance, or stay in fp32." if outcome == "impossible" else "Raise --evaluations."
        return f"No choice that was tried meets {limit} with any arithmetic in {name}. {plain} {remedy}"
    if outcome == "not-validated" and choice.kept_fp32 == [WHOLE_MODEL]:
        return f"Even with every layer in fp32, it does not hold to {limit}: it gives {errors}."
    if outcome == "not-validated":
        return (
            f"What was found does not hold to {limit}: it gives {errors}. Give more batches, or more "
            "--evaluations."
        )
    if outcome == "fp32-is-faster":
        advice = "For another device, use --objective coverage."
        return f"All-fp32 wins on this device: no mix within {limit} is faster. {advice}"
    if not (kept := choice.kept_fp32):
        return f"Plain {name} meets {limit} with no layer kept in fp32: it gives {errors}."
    if len(kept) > LAYERS_NAMED:
        kept = [*kept[:LAYERS_NAMED], f"{len(kept) - LAYERS_NAMED} more"]
    share = percent(choice.low_precision_share or 0)
    return (
        f"Keep {listed(kept)} in fp32. That leaves {share} of the arithmetic in {name}, with {errors}. "
        f"{plain}"
    )


def lead_lines(
    outcome: str, choice: Choice, name: str, tolerance: float, verdict: str
) -> tuple[str, str, str]:
    """The advice, and the lines on engagement and on the numbers."""
    if outcome not in ("recipe", "plain-amp"):
        unused = "There is no recipe to check."
        return verdict, unused, unused
    kept = choice.kept_fp32 or []
    advice = f"Use plain {name}. No layer needs fp32."
    plain = ""
    if kept:
        advice = f"Use {name}, with {counted(len(kept), 'layer')} kept in fp32."
        plain = (
            f" Plain {name} "
            f"{'raises an exception' if choice.plain_raises else f'gives {_error(choice.plain_error)}'}."
        )
    batches = (
        f"{counted(choice.validation_batches, 'batch')} that the search never saw"
        if choice.validation_batches
        else "the search's own data"
    )
    return (
        advice,
        f"Yes. {percent(choice.low_precision_share or 0)} of the arithmetic runs in {name}.",
        f"Yes. That gives {_error(choice.error)} on {batches}, within the tolerance of {tolerance:g}.{plain}",
    )


def why_kept(name: str, choice: Choice, objective: str) -> str:
    if name in (choice.needed_fp32 or ()):
        if choice.plain_raises:
            return "The model raises an exception or is too inexact without it."
        return (
            "The output is NaN or too inexact without it."
            if choice.plain_error is None
            else "The error is too large without it."
        )
    if name == WHOLE_MODEL:
        return "fp32 is faster on this device."
    return (
        "Its values come close to "
        f"overflowing{'' if objective == 'coverage' else ', or it is faster in fp32'}."
    )


def cautions(choice: Choice) -> list[str]:
    if choice.kept_fp32 is None:
        return []
    notes = []
    if not choice.validation_batches:
        notes.append("The model got only one batch, so nothing was validated on unseen inputs. Give it more.")
    if LOSS in choice.kept_fp32:
        notes.append(
            "ampbench.apply() cannot reach your loss. Call that outside autocast, on outputs with .float()."
        )
    if choice.out_of_budget:
        notes.append("The evaluations ran out, so a better choice may exist. Raise --evaluations.")
    if choice.headroom and choice.headroom < 1e9:
        warning = " Slightly larger inputs would overflow there." if choice.headroom < LEAST_HEADROOM else ""
        notes.append(
            f"The layer nearest to overflowing is {choice.headroom_layer}, whose values could grow "
            f"{significant(choice.headroom, 2)}-fold.{warning}"
        )
    return notes


def _error(value: float | None) -> str:
    return "NaN or infinity" if value is None else f"an error of {value:.2g}"
