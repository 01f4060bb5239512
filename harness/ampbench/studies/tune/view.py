"""The search's answer, table and plots, and the recipe that it writes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.analysis.result import CellResult
from ampbench.figures import percent, times
from ampbench.options.declared.timing import MAX_ROUNDS
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.report.console import Grid, Search
from ampbench.report.plots.style import INK, Plot, counting_x_axis, log_y_axis, panelled
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.view import View
from ampbench.report.wording import scaled
from ampbench.report.wording.answer import Answer, Lead, Step
from ampbench.report.wording.next_steps import after_timing, device_kind, launching
from ampbench.report.wording.notes import on_protection
from ampbench.report.wording.snippets import snippet
from ampbench.store.folder import RECIPE
from ampbench.studies.tune.records import Evaluation
from ampbench.studies.tune.results import TuneAnalysis, cautions, lead_lines, why_kept
from ampbench.text import without_home

MOST_NAMED = 12
TONES = {"recipe": "gain", "plain-amp": "gain", "fp32-is-faster": "loss"}
STYLES = {True: ("#0072b2", "o", "within the tolerance"), False: ("#d55e00", "X", "past it")}


class TuneView(View):
    analysis: TuneAnalysis
    meanings = MEANINGS | {
        "Share of the arithmetic": (
            "The layer's share of the model's matmul, convolution and attention arithmetic."
        ),
        "Outcome": (
            "The error against fp32, relative to the size of its results, and whether that is within the "
            "tolerance."
        ),
    }

    def needs_answer(self, baseline: CellResult) -> bool:
        return True

    def answer(self, results: list[CellResult]) -> Answer:
        if not results[0].cell.guides_search:
            return super().answer(results)
        found, choice, cell = self.analysis, self.analysis.choice, results[0].cell
        tone, notes = TONES.get(found.outcome, "problem"), [*on_protection(results), *cautions(choice)]
        lines = lead_lines(found.outcome, choice, cell.precision, found.goal.tolerance, found.verdict)
        lead = Lead(*lines, self._after_the_search(results[0]))
        return Answer(
            results,
            f"{self.subject(results[0])}, the search",
            self.setting(results),
            tone,
            lead,
            notes=notes,
        )

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        return after_timing(
            results, replace(self.commands, recipe=without_home(str(self.run.folder / RECIPE)))
        )

    def searches(self) -> list[Search]:
        found, choice = self.analysis, self.analysis.choice
        if not found.evaluations:
            return []
        shares = zip(choice.kept_fp32 or (), choice.kept_shares or (), strict=True)
        lines = [
            [name, why_kept(name, choice, found.goal.objective), percent(share)] for name, share in shares
        ]
        kept = Grid(["Kept in fp32", "Why", "Share of the arithmetic"], lines)
        tried = Grid(["Trial", "In fp32", "In low precision", "Outcome"], list(map(_line, found.evaluations)))
        setting = f"the search for layers to keep in fp32, to an error of {found.goal.tolerance:g}"
        return [
            Search(self.subject(self.shown[0]), setting, tried, kept if lines else None, has_long_text=True)
        ]

    def notices(self, with_cause: bool = True) -> list[str]:
        return [*scaled.notices(self.shown, self.plan), *super().notices(with_cause)]

    def method(self) -> str:
        search = (
            "Each trial ran the model with some layers in fp32, and compared it with fp32 on the same "
            "weights and batches."
        )
        return f"{search} {super().method()}".strip()

    def _after_the_search(self, result: CellResult) -> Step:
        found, again = self.analysis, partial(self.commands.for_cells, "tune", [result])
        if found.outcome in ("recipe", "plain-amp"):
            cell = replace(result.cell, keep_fp32=found.choice.kept_fp32)
            if cell.script:
                recipe = without_home(str(self.run.folder / RECIPE))
                return launching(replace(result, cell=cell), self.commands, recipe=recipe)
            code = snippet(cell, device_kind(result, self.manifest), result.usage)
            return Step("To use this in your own code:", code or "")
        if found.outcome == "fp32-is-faster":
            return Step("For a recipe that suits another device:", again(objective="coverage"))
        if found.outcome == "impossible":
            looser = min(5 * found.goal.tolerance, (found.goal.tolerance + 1) / 2)  # it must stay under 1
            return Step("Stay in fp32, or allow a larger error:", again(tolerance=looser))
        if found.outcome == "not-validated" and found.choice.kept_fp32 == [WHOLE_MODEL]:
            check = self.commands.for_cells("check", [result])
            return Step("The fault lies outside the layers. To find it:", check)
        if found.outcome == "failed":
            return Step("Fix that, and run again:", self.commands.repeat)
        return Step(
            "Let the search try more choices:", again(evaluations=min(3 * found.goal.evaluations, MAX_ROUNDS))
        )

    def plots(self) -> Iterator[Plot]:
        return search_plots(self.answers[0], self.analysis.evaluations, self.analysis.goal.tolerance)

    def as_json(self, out: Path) -> object:
        return self.analysis.products["tuning"] | {
            "recipe": None if self.analysis.failed else str(out / RECIPE)
        }


def _line(step: Evaluation) -> list[str]:
    verdict = "passes" if step.passes else "fails"
    outcome = f"{times(step.gain)} the speed" if step.gain else f"{step.described_error}, {verdict}"
    return [str(step.number), names_in_brief(step.kept), percent(step.coverage), outcome]


def names_in_brief(kept: list[str]) -> str:
    """Names are never cut, since they differ at their ends."""
    if len(kept) <= MOST_NAMED:
        return ", ".join(kept) or "none"
    half = MOST_NAMED // 2
    return ", ".join([*kept[:half], f"{len(kept) - MOST_NAMED} more", *kept[-half:]])


def search_plots(answer: Answer, evaluations: Sequence[Evaluation], tolerance: float) -> Iterator[Plot]:
    steps = [step for step in evaluations if step.passes is not None]
    panels = [(answer, steps)] if steps else []
    caption = (
        "Each point is one choice of fp32 layers. One that gave NaN or raised an exception is drawn at the "
        "top, and one with no error at the bottom."
    )
    yield from panelled(
        "search-error", "The search: error", caption, panels, partial(_errors, tolerance=tolerance), 2.0
    )
    caption = "The share of the arithmetic outside the layers kept in fp32."
    yield from panelled(
        "search-coverage", "The search: share in low precision", caption, panels, _coverage, 2.0
    )


def _points(ax: Axes, steps: list[Evaluation], values: list[float]) -> None:
    for passes, (shade, marker, name) in STYLES.items():
        if points := [
            (step.number, value) for step, value in zip(steps, values, strict=True) if step.passes == passes
        ]:
            ax.plot(*zip(*points, strict=True), marker, color=shade, label=name)
    counting_x_axis(ax)
    ax.set(xlabel="trial", xlim=(0, steps[-1].number + 1))


def _errors(ax: Axes, steps: list[Evaluation], tolerance: float) -> None:
    known = [tolerance, *(step.error for step in steps if step.error)]
    top, bottom = 5 * max(known), min(known) / 5
    log_y_axis(ax)
    ax.axhline(tolerance, color=INK, linewidth=0.8, linestyle="--", label="tolerance")
    for step in (step for step in steps if not step.error):
        text, height = ("0", bottom) if step.error == 0 else ("NaN", top)
        ax.annotate(text, (step.number, height), (7, 0), textcoords="offset points", va="center", fontsize=8)
    _points(ax, steps, [top if step.error is None else step.error or bottom for step in steps])
    ax.set(ylabel="relative error", ylim=(bottom / 1.6, top * 1.6))


def _coverage(ax: Axes, steps: list[Evaluation]) -> None:
    _points(ax, steps, [step.coverage for step in steps])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(ylabel="in low precision", ylim=(-0.05, 1.05))
