"""How a run is shown. A study overrides what it shows differently from plain timing."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path

import pandas as pd

from ampbench.analysis.location import device_names
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.report.console import Grid, Search, Table
from ampbench.report.plots.style import Plot
from ampbench.report.summary import rows, summarise
from ampbench.report.tables import comparison
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.wording import (
    answer,
    engagement,
    next_steps,
    notes,
    numbers,
    reasons,
    scaling,
    scripts,
    setting,
    solving,
    speed,
)
from ampbench.report.wording.answer import Answer, Conclusion, Lead, Step
from ampbench.report.wording.commands import Commands
from ampbench.store.folder import write_whole
from ampbench.text import counted


class View:
    is_measured = True  # a forecast is not, so it is never compared with another run
    row_heading = "Precision"
    stay = "Stay in"  # the baseline
    unchecked = "Not checked."  # for the lead's lines on engagement and numbers, if nothing was
    meanings: Mapping[str, str] = MEANINGS  # of the tables' columns

    def __init__(self, analysis: Analysis, shown: list[CellResult], commands: Commands) -> None:
        """`shown` is all of the results, or those of some comparisons."""
        self.analysis, self.shown, self.commands = analysis, shown, commands
        self.run, self.manifest, self.plan = analysis.run, analysis.run.manifest, analysis.plan

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.analysis, self.shown)

    @cached_property
    def answers(self) -> list[Answer]:
        comparisons: dict[str, list[CellResult]] = {}
        for result in self.shown:
            comparisons.setdefault(result.cell.comparison_id, []).append(result)
        return [self.answer(results) for results in comparisons.values() if self.needs_answer(results[0])]

    @property
    def where(self) -> str:
        """Names the devices that the page is about."""
        return device_names(self.plan)

    def needs_answer(self, baseline: CellResult) -> bool:
        """A search has no answer of its own, unless it led to nothing; then its first attempt says why."""
        if not baseline.cell.guides_search:
            return True
        series = [result for result in self.shown if result.cell.series == baseline.cell.series]
        return series[0] is baseline and all(result.cell.guides_search for result in series)

    @property
    def speed_answers(self) -> list[Answer]:
        """These answers can be held against other devices' and other runs'."""
        return self.answers

    def answer(self, results: list[CellResult]) -> Answer:
        """Answers one comparison, whose baseline comes first."""
        if any(result.ran for result in results):
            found, unchecked = self.conclude(results), self.unchecked
        else:
            found = Conclusion(f"Nothing was measured. {results[0].outcome.reason}", "problem", [])
            unchecked = "Not checked, since nothing ran."
        causes = reasons.reasons(results)
        across = scaling.against_first_device(results, self.analysis.results)
        remarks = ((result, find(result)) for find in (_details, scaling.findings) for result in results)
        first, *later = self.next_steps(results)
        engaged, held = self.on_engagement(results, unchecked), numbers.on_numbers(results, unchecked)
        sentences = [found.verdict, *scripts.on_changes(results)]
        limits = reasons.on_communication(results), solving.on_the_limit(results)
        sentences += [limit for limit in limits if limit not in found.verdict]
        advice = " ".join(sentences)
        return Answer(
            results=results,
            subject=self.title(results[0]),
            setting=self.setting(results),
            tone="problem" if any(result.has_a_fault for result in results) else found.tone,
            lead=Lead(advice, engaged, held, first),
            others=list(filter(None, [*found.others, scaling.headline(results), across])),
            evidence=self.captions(results) + notes.shared_lines(remarks),
            notes=self.notes(results),
            reasons=causes,
            conclusion=self.on_causes(results, causes),
            later_steps=later,
        )

    def conclude(self, results: list[CellResult]) -> Conclusion:
        return answer.on_speed(results, self.speed_in_words, self.name_in_advice, self.stay)

    def speed_in_words(self, result: CellResult) -> str:
        return speed.rate(result)

    def name_in_advice(self, result: CellResult) -> str:
        return result.label

    def on_causes(self, results: list[CellResult], causes: list[reasons.Reason]) -> str:
        return reasons.main_cause(results, causes)

    def on_engagement(self, results: list[CellResult], unchecked: str) -> str:
        if results[0].ran and results[0].cell.mode == "solve":
            return "There is no AMP here: the solver sets each precision itself."
        return engagement.on_engagement(results, unchecked)

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        """There is always one, and the first goes in the lead."""
        return next_steps.after_timing(results, self.commands)

    def overall(self) -> list[str]:
        """Gives sentences that hold several comparisons against each other."""
        return []

    def captions(self, results: list[CellResult]) -> list[str]:
        """Says what each cell is, if its label does not say."""
        return []

    def notes(self, results: list[CellResult]) -> list[str]:
        # If nothing ran, the answer gives the baseline's reason, which is also a failed cell's first note.
        told = [] if any(result.ran for result in results) else [results[0].outcome.reason]
        remarks = (
            (result, note)
            for result in results
            for note in islice(self.cell_notes(result), result.outcome.reason in told, None)
        )
        return [
            *notes.on_protection(results),
            *notes.shared_lines(remarks),
            *notes.missed_width(results, self.plan),
        ]

    def cell_notes(self, result: CellResult) -> Iterator[str]:
        return notes.cell_notes(result)

    def environment_title(self, result: CellResult) -> str:
        return setting.joined(setting.framework_title(result, self.manifest), setting.speed_options(result))

    def subject(self, result: CellResult) -> str:
        """Says what ran, and in what."""
        return setting.joined(setting.activity(result), self.environment_title(result), result.location.place)

    def title(self, baseline: CellResult) -> str:
        """Gives the title of a comparison's answer."""
        return self.subject(baseline)

    def setting(self, results: list[CellResult]) -> str:
        """Says at which size it ran, and on what."""
        rules = "under CUDA's autocast rules" if results[0].cell.autocast_rules else ""
        return setting.joined(self.size(results), f"on {setting.place(results, self.plan)}", rules)

    def size(self, results: list[CellResult]) -> str:
        return setting.joined(*setting.size(results, self.plan))

    def reference_name(self, results: list[CellResult]) -> str:
        """Names what the cells are measured against, beside the baseline."""
        return next((result.label for result in results if result.cell.role == "reference"), "")

    def overview_name(self, baseline: CellResult, particulars: str) -> str:
        """Names a comparison's line in the heat map."""
        cell = baseline.cell
        size = cell.stage if cell.series else f"batch {cell.batch_size}"
        return setting.joined(setting.activity(baseline), cell.environment, size, particulars)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[comparison.Column]]:
        """Gives the measurements, the audits and, with `everything`, the details."""
        return comparison.column_groups(results, self.reference_name(results), everything)

    def tables(self, results: list[CellResult], everything: bool) -> list[Grid]:
        return comparison.grids(results, self.column_groups(results, everything), self.row_heading)

    def searches(self) -> list[Search]:
        return []

    def side_by_side(self) -> list[Table]:
        """Gives tables that put several comparisons' speeds together."""
        return []

    def plots(self) -> Iterator[Plot]:
        """Draws the study's own plots, which come before those that every study has."""
        return iter(())

    def notices(self, with_cause: bool = True) -> list[str]:
        """Says what holds for the run as a whole. `with_cause` adds why it fell to the CPU."""
        return notes.notices(self.run, self.cpu_caveat(), with_cause)

    def cpu_caveat(self) -> str:
        return "This ran on the CPU, so it says nothing of speed on a GPU."

    def method(self) -> str:
        """Says how the figures were taken."""
        if not self.run.has("block"):
            return ""
        rounds = max(result.timing.rounds or 0 for result in self.shown)
        return (
            f"The run had up to {counted(rounds, 'round')}. In each round, every precision got a fresh "
            f"process, warmed up, and was timed for at least {self.plan.seconds:g} s. A speed-up is the "
            "geometric mean of the rounds' ratios to the baseline, and the range in brackets is its 95% "
            "interval."
        )

    def write_products(self, out: Path) -> None:
        """Writes any files beside the summary, the plots and the page."""
        for file, recipe in self._recipe_files.items():
            if not (out / file).exists():  # people edit it
                out.mkdir(parents=True, exist_ok=True)
                write_whole(out / file, f"{json.dumps(recipe, indent=2, ensure_ascii=False)}\n".encode())

    def product_lines(self, out: Path) -> list[str]:
        """Tells a terminal of those files."""
        return [f"Recipe: {out / file}" for file in self._recipe_files]

    @property
    def _recipe_files(self) -> dict[str, object]:
        products = self.analysis.products.items()
        return {f"{name}.json": recipe for name, recipe in products if name.startswith("recipe")}

    def as_json(self, out: Path) -> object:
        """Gives what --json prints."""
        return rows(self.summary)


def _details(result: CellResult) -> str | None:
    """Gives what the lead's lines leave out of a cell's audit."""
    if result.verdict.numerics is None or result.cell.is_concurrent:
        return None
    return " ".join([*engagement.details(result.engagement), *numbers.details(result)])
