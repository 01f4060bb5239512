"""The search's answer, table and plots, and the recipe that it writes."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

from ampbench.analysis.result import CellResult
from ampbench.figures import percent, times
from ampbench.plan.cell import SEARCH
from ampbench.report.console import Grid, Search
from ampbench.report.plots.style import Plot
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.store.folder import write_whole
from ampbench.studies.tune.plots import search_plots
from ampbench.studies.tune.records import Evaluation
from ampbench.studies.tune.results import TuneAnalysis
from ampbench.studies.tune.wording import cautions

RECIPE = "recipe.json"
TONES = {"recipe": "gain", "plain-amp": "gain", "fp32-is-faster": "loss"}


class TuneView(View):
    analysis: TuneAnalysis

    def needs_answer(self, baseline: CellResult) -> bool:
        return True

    def answer(self, results: list[CellResult]) -> Answer:
        if results[0].cell.stage != SEARCH:
            return super().answer(results)
        found, subject = self.analysis, f"{self.subject(results[0])}, the search"
        tone, notes = TONES.get(found.outcome, "problem"), cautions(found.choice, found.goal.objective)
        return Answer(results, subject, self.setting(results), found.verdict, tone, notes=notes)

    def searches(self) -> list[Search]:
        found, choice = self.analysis, self.analysis.choice
        if not found.evaluations:
            return []
        shares = zip(choice.kept_fp32 or (), choice.kept_shares or (), strict=True)
        kept = Grid(
            ["Kept in fp32", "Share of the arithmetic"], [[name, percent(share)] for name, share in shares]
        )
        tried = Grid(["Evaluation", "In fp32", "Coverage", "Outcome"], list(map(_line, found.evaluations)))
        setting = f"the search, to a tolerance of {found.goal.tolerance:g}"
        return [Search(self.subject(self.shown[0]), setting, tried, kept if kept.lines else None)]

    def plots(self) -> Iterator[Plot]:
        return search_plots(self.answers[0], self.analysis.evaluations, self.analysis.goal.tolerance)

    def write_products(self, out: Path) -> None:
        if (recipe := self.analysis.products.get("recipe")) and not (out / RECIPE).exists():  # people edit it
            out.mkdir(parents=True, exist_ok=True)
            write_whole(out / RECIPE, f"{json.dumps(recipe, indent=2, ensure_ascii=False)}\n".encode())

    def product_lines(self, out: Path) -> list[str]:
        return [] if self.analysis.failed else [f"Recipe: {out / RECIPE}"]

    def as_json(self, out: Path) -> object:
        return self.analysis.products["tuning"] | {
            "recipe": None if self.analysis.failed else str(out / RECIPE)
        }


def _line(step: Evaluation) -> list[str]:
    error = "NaN or infinity" if step.error is None else f"error {step.error:.2g}"
    outcome = (
        f"{times(step.gain)} the speed" if step.gain else f"{error}, {'passes' if step.passes else 'fails'}"
    )
    kept = textwrap.shorten(", ".join(step.kept) or "none", 70, placeholder=" ...")
    return [str(step.number), kept, percent(step.coverage), outcome]
