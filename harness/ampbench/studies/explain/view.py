"""What the experiments conclude, what could not be tested, and where a step's time goes."""

from collections.abc import Iterator

from ampbench.analysis.result import CellResult
from ampbench.figures import duration, flops
from ampbench.report.plots.style import Plot
from ampbench.report.tables.comparison import Column, column
from ampbench.report.view import Line, View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.reasons import Reason, main_cause
from ampbench.studies.explain.plots import step_plots
from ampbench.studies.explain.results import ExplainAnalysis
from ampbench.text import listed

LITTLE_GAIN = 1.1
EXPERIMENTS = {
    "drain_loader": "the loader alone",
    "loader_alone": "the loader alone",
    "cached": "cached batches",
    "peaks": "a large matmul and convolution",
    "profile": "the operators' times",
    "threads": "the thread count",
    "double_batch": "a doubled batch",
    "halve_batch": "a halved batch",
    "padding": "padded sizes",
    "memory": "the memory's split",
}


class ExplainView(View):
    analysis: ExplainAnalysis

    def on_causes(self, results: list[CellResult], causes: list[Reason]) -> str:
        main, ran = main_cause(results, causes), [each for each in results if each.ran]
        if not ran:
            return ""
        if results[0].cell.ranks > 1:
            return (
                f"{main or _on_communication(results, causes)} The other causes are tested in the run's "
                "single process."
            )
        if main:
            return main
        if causes or self._untested(results) or not all(map(self._peak, ran)):
            return "No cause was confirmed, but not every experiment could be made."
        if lagging := [
            each.label
            for each in ran
            if each.cell.role == "candidate" and not each.speedup.value >= LITTLE_GAIN
        ]:
            return f"No experiment found why {listed(lagging)} gained little. See where a step's time goes."
        return "Nothing is holding this back: no experiment found a cause."

    def notes(self, results: list[CellResult]) -> list[str]:
        return super().notes(results) + self._untested(results)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        def part(name: str) -> Column:
            return column(name.capitalize(), lambda each: self._split(each).get(name), duration)

        splits = list(filter(None, map(self._split, results)))
        own = [part(name) for name in (splits[0] if splits else ()) if any(split[name] for split in splits)]
        if any(map(self._peak, results)):
            own += [
                column("Achieved", lambda each: each.timing.achieved_flops, flops),
                column("Peak", self._peak, flops),
            ]
        *groups, details = super().column_groups(results, everything)
        return [*groups, own, details]

    def plots(self) -> Iterator[Plot]:
        return step_plots(self.answers, self.analysis)

    def last_lines(self, answer: Answer) -> list[Line]:
        return [super().last_lines(answer)[-1], (answer.conclusion, "bold")]

    def _split(self, result: CellResult) -> dict[str, float]:
        return (found.step_split if (found := self.analysis.own_columns(result)) else None) or {}

    def _peak(self, result: CellResult) -> float | None:
        return found.peak_flops if (found := self.analysis.own_columns(result)) else None

    def _untested(self, results: list[CellResult]) -> list[str]:
        by_reason: dict[str, dict[str, None]] = {}
        for found in filter(None, map(self.analysis.own_columns, results)):
            for name, reason in found.experiment_failures.items():
                by_reason.setdefault(reason, {})[EXPERIMENTS.get(name, name)] = None
        return [f"Not tested: {listed(names)}. {reason}" for reason, names in by_reason.items()]


def _on_communication(results: list[CellResult], causes: list[Reason]) -> str:
    lost = any(each.outcome.status not in ("ok", "unsupported") for each in results)
    if lost or any(reason.id == "communication-bound" for reason in causes):
        return "Whether communication is the limit is not settled."
    return "Communication is not the limit."
