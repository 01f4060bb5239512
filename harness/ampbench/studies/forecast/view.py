"""A forecast's report: a row for each card and precision, and none of the columns of a measurement."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ampbench.analysis.forecast import BATCHES, Forecast, ForecastColumns, forecasts_of
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.report.console import ABSENT, Grid
from ampbench.report.plots.style import FAINT, Plot, panelled
from ampbench.report.view import View
from ampbench.report.wording import forecasts as written
from ampbench.report.wording import notes, setting
from ampbench.report.wording.answer import Answer, Step
from ampbench.report.wording.commands import Commands
from ampbench.store.stored_run import StoredRun
from ampbench.studies.forecast import GPU, words
from ampbench.text import listed

CARD_COLOURS = ("#332288", "#117733", "#cc6677", "#44aa99", "#aa4499", "#999933")  # none is a precision's
LARGEST_CARD = "B200"
CAPTION = "Each band is a forecast's range. A line ends at the largest power of two that would fit."


class ForecastAnalysis(Analysis):
    def __init__(self, run: StoredRun) -> None:
        super().__init__(run)
        self.forecasts, self.cards = forecasts_of(run), self.plan.study_options[GPU.name]

    def forecast(self, result: CellResult, card: str) -> Forecast | None:
        own = self.forecasts.get(result.cell.baseline_id, ())
        return next((one for one in own if (one.label, one.card.name) == (result.label, card)), None)

    def own_columns(self, result: CellResult) -> ForecastColumns:
        forecast = self.forecast(result, result.location.hardware)
        return forecast.columns if forecast else ForecastColumns(result.location.hardware)

    def on_card(self, result: CellResult, card: str) -> CellResult:
        """Gives the result as that card's row of the summary has it."""
        cell = replace(result.cell, autocast_rules="cuda")
        result = replace(result, cell=cell, location=replace(result.location, hardware=card))
        if not (forecast := self.forecast(result, card)):
            return result
        if not forecast.is_supported:
            reason = f"The {card} has no {forecast.format}."
            result = replace(result, outcome=replace(result.outcome, status="unsupported", reason=reason))
        return replace(result, batch_size=forecast.trace.samples if result.cell.unit == "samples" else None)


class ForecastView(View):
    analysis: ForecastAnalysis
    is_measured = False
    meanings = written.MEANINGS | words.MEANINGS

    def __init__(self, analysis: ForecastAnalysis, shown: list[CellResult], commands: Commands) -> None:
        """Each cell is shown once for each card."""
        traced = [analysis.results[name] for name in dict.fromkeys(result.cell.cell_id for result in shown)]
        super().__init__(
            analysis, [analysis.on_card(one, card) for card in analysis.cards for one in traced], commands
        )

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    @property
    def where(self) -> str:
        return f"{listed(self.analysis.cards)} (a forecast)"

    def _forecasts(self, results: list[CellResult]) -> list[Forecast]:
        return [
            one for one in self.analysis.forecasts.get(results[0].cell.baseline_id, ()) if one.is_supported
        ]

    def answer(self, results: list[CellResult]) -> Answer:
        results = [self.analysis.results[name] for name in dict.fromkeys(one.cell.cell_id for one in results)]
        found, has_a_batch = self._forecasts(results), results[0].cell.unit == "samples"
        size = written.size(found[0], has_a_batch) if found else ""
        return Answer(
            results=results,
            subject=f"Forecast: {self.subject(results[0])}",
            setting=setting.joined(size, "worked out from data sheets, not measured"),
            tone="forecast" if found else "problem",
            lead=words.lead(found, results[0], self._next_step(found, results)),
            notes=[*notes.on_protection(results), *words.remarks(found, results, self.analysis.cards)],
        )

    def _next_step(self, found: list[Forecast], results: list[CellResult]) -> Step:
        if not found:
            return Step("Deal with what is said above, and run again:", self.commands.repeat)
        ran = [result for result in results if result.ran]
        command = partial(
            self.commands.for_cells, results=ran, precision=self.manifest.request.get("precision")
        )
        if any(one.fits is not False for one in found):
            return Step("To measure it, run this on the card:", command("run", device="cuda"))
        if (batch := max(one.largest_batch for one in found)) and not ran[0].cell.target.owns_loop:
            return Step("To see a batch that fits:", command("forecast", batch_size=batch))
        if LARGEST_CARD not in self.analysis.cards:
            return Step("To see the card with the most memory:", command("forecast", gpu=LARGEST_CARD))
        return Step("No one card holds this step. Make it smaller, or split it over several.")

    def tables(self, results: list[CellResult], everything: bool) -> list[Grid]:
        if not (found := self._forecasts(results)):
            return []
        unit = results[0].cell.unit
        lines = [_line(forecast, unit == "samples", everything) for forecast in found]
        shown = [name for name in lines[0] if any(line[name] != ABSENT for line in lines)]
        headings = [name.replace("samples", unit) for name in shown]
        return [Grid(headings, [[line[name] for name in shown] for line in lines])]

    def plots(self) -> Iterator[Plot]:
        counted = (answer for answer in self.answers if answer.baseline.cell.unit == "samples")
        panels = [(answer, words.best_by_card(self._forecasts(answer.results))) for answer in counted]
        panels = [(answer, [one for one in best if one.largest_batch > 1]) for answer, best in panels]
        return panelled("forecast", "Forecast speed-up against batch size", CAPTION, panels, _draw, 2.4)

    def notices(self, with_cause: bool = True) -> list[str]:
        return [words.NOTICE, *([] if self.run.complete else [notes.UNFINISHED])]

    def method(self) -> str:
        return words.METHOD


def _line(forecast: Forecast, has_a_batch: bool, everything: bool) -> dict[str, str]:
    pays_from = f"{forecast.pays_from:,}" if forecast.pays_from else "none"
    line = {
        "Card and precision": f"{forecast.card.name} {forecast.label}",
        "Forecast samples/s": written.roughly(forecast.throughput),
        "Forecast speed-up": written.gain(forecast.speedup()),
        "Forecast memory": written.memory(forecast.memory_bytes),
        "Fits": {True: "yes", None: "maybe", False: "no"}[forecast.fits],
        "Pays from batch": pays_from if has_a_batch and forecast.is_narrow else ABSENT,
        "Limited by": forecast.time().limit.replace("memory", "memory traffic"),
    }
    if everything:
        line["Forecast over tf32"] = written.gain(forecast.over_tf32)
        line["Largest batch"] = f"{forecast.largest_batch:,}" if has_a_batch else ABSENT
    return line


def _draw(ax: Axes, forecasts: list[Forecast]) -> None:
    ax.axhline(1, color=FAINT, linewidth=0.8, linestyle=":")
    for forecast, colour in zip(forecasts, cycle(CARD_COLOURS), strict=False):
        batches = [batch for batch in BATCHES if batch <= forecast.largest_batch]
        values, lows, highs = zip(*(forecast.speedup(batch).or_none() for batch in batches), strict=True)
        ax.plot(batches, values, color=colour, linestyle="-.", label=f"{forecast.card.name} {forecast.label}")
        ax.fill_between(batches, lows, highs, color=colour, alpha=0.1, linewidth=0)
    ax.set_xscale("log", base=2)
    ax.xaxis.set(major_formatter="{x:,.0f}", minor_locator=NullLocator())
    ax.yaxis.set_major_formatter("{x:g}x")
    ax.set(xlabel="batch size", ylabel="speed-up over fp32", ylim=(0, None))
