"""A run's frameworks side by side, and what --tuned tried and gained."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain as joined

from matplotlib.axes import Axes

from ampbench.analysis.forecast import Forecast, ForecastColumns, forecasts_of
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis, Results
from ampbench.figures import percent, ratio_with_interval, significant, size, times
from ampbench.messages.outcome import STATUS_WORDS
from ampbench.plan.cell import SPLIT, Cell
from ampbench.report.console import ABSENT, Grid, Search, Table
from ampbench.report.overview.machines import too_close
from ampbench.report.plots.style import INK, Plot, colour, panelled, ratio_axis
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.tables.side_by_side import by_environment
from ampbench.report.view import View
from ampbench.report.wording import forecasts, setting, speed
from ampbench.report.wording.answer import Answer, Conclusion
from ampbench.report.wording.speed import USE, recommend
from ampbench.studies.run.forecasting import FOR_A_CARD
from ampbench.studies.run.speed_search import (
    WINNERS,
    changes_offered,
    is_first_look,
    is_hopeless,
    is_kept,
    is_searched,
    too_small_to_try,
)
from ampbench.text import listed

STAGES = {WINNERS: "each precision tuned", SPLIT: "from plain to tuned"}
PARTS = ("layout", "compilation", "batch size")
CAPTION = (
    "Each factor is measured against the line above it, in the same rounds, with its 95% interval. "
    "They multiply to the total. In another order they would differ."
)
TRIAL_MEANINGS = {
    "Over the best so far": "The trial's speed as a multiple of the fastest before it, from one round."
}


@dataclass(frozen=True)
class Trial:
    kept: bool


class RunAnalysis(Analysis):
    def audited_elsewhere(self, cell: Cell, found: Results) -> list[CellResult]:
        """A step on the way to a winner is not audited, but its precision was."""
        if cell.stage != SPLIT:
            return super().audited_elsewhere(cell, found)
        same = WINNERS, cell.series, cell.precision
        broken = (result for result in found.values() if result.verdict.is_broken)
        return [
            other for other in broken if (other.cell.stage, other.cell.series, other.cell.precision) == same
        ]

    def own_columns(self, result: CellResult) -> Trial | ForecastColumns | None:
        if forecast := self.forecast_beside(result):
            return forecast.columns
        return Trial(is_kept(result)) if is_trial(result) else None

    @cached_property
    def forecasts(self) -> dict[str, list[Forecast]]:
        return forecasts_of(self.run)

    def forecast_beside(self, result: CellResult) -> Forecast | None:
        """Gives the forecast for the very card and size that were measured, if there is one."""
        own = (
            self.forecasts.get(result.cell.baseline_id, ())
            if self.plan.devices[result.cell.device].accelerator
            else ()
        )
        return next((one for one in own if one.label == result.label and one.is_supported), None)


def is_trial(result: CellResult) -> bool:
    return result.cell.guides_search and bool(result.cell.variant)


def chains(results: list[CellResult]) -> list[list[CellResult]]:
    """Gives the steps from the plain baseline to each winner, fastest first, unless one of them failed."""
    found: list[list[CellResult]] = []
    for step in results[1:]:
        if step.cell.reference_id == results[0].cell.cell_id:
            found.append([])
        found[-1].append(step)
    whole = [
        chain for chain in found if all(step.timing.reference_speedup and step.trustworthy for step in chain)
    ]
    return sorted(whole, key=lambda chain: -chain[-1].speedup.value)


def factor_name(step: CellResult) -> str:
    return step.cell.variant or ("TF32" if step.cell.role == "reference" else "AMP")


class RunView(View):
    analysis: RunAnalysis
    meanings = MEANINGS | forecasts.MEANINGS | TRIAL_MEANINGS

    @property
    def speed_answers(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.baseline.cell.stage != SPLIT]

    def environment_title(self, result: CellResult) -> str:
        """Under --tuned, each cell has speed options of its own."""
        if is_searched(self.plan):
            return setting.framework_title(result, self.manifest)
        return super().environment_title(result)

    def title(self, baseline: CellResult) -> str:
        return setting.joined(self.subject(baseline), STAGES.get(baseline.cell.stage, ""))

    def conclude(self, results: list[CellResult]) -> Conclusion:
        if results[0].cell.stage != SPLIT:
            usual = super().conclude(results)
            if not (plain := [result.label for result in results if self._was_left_plain(result)]):
                return usual
            why = f"The search left {listed(plain)} untuned, since this device only emulates that arithmetic."
            return usual._replace(verdict=f"{usual.verdict} {why}")
        if not (found := chains(results)):
            problem = "The gain cannot be split, since a step on the way failed or gave wrong numbers."
            return Conclusion(problem, "problem", [])
        best, *others = (_on_factors(chain, results[0]) for chain in found)
        return Conclusion(best, speed.tone(found[0][-1].speedup), others)

    def _was_left_plain(self, winner: CellResult) -> bool:
        cell, results = winner.cell, self.analysis.results
        return cell.stage == WINNERS and any(
            is_hopeless(first, results[first.cell.baseline_id], self.plan)
            for first in results.values()
            if is_first_look(first.cell)
            and (first.cell.series, first.cell.precision) == (cell.series, cell.precision)
        )

    def captions(self, results: list[CellResult]) -> list[str]:
        winners = (result for result in results if result.cell.stage == WINNERS and result.ran)
        return [
            f"{best.label} keeps: {setting.speed_options(best) or 'the plain paths'}." for best in winners
        ]

    def reference_name(self, results: list[CellResult]) -> str:
        return "the step before" if results[0].cell.stage == SPLIT else super().reference_name(results)

    def tables(self, results: list[CellResult], everything: bool) -> list[Grid]:
        """The forecast has a table of its own, which repeats what was measured."""
        pairs = ((result, self.analysis.forecast_beside(result)) for result in results if result.throughput)
        lines = [_beside(result, forecast) for result, forecast in pairs if forecast]
        names = f"{results[0].cell.unit}/s", "speed-up", "memory"
        headings = [
            "Forecast against measurement",
            *(text for name in names for text in (f"Forecast {name}", "Measured")),
        ]
        return [*super().tables(results, everything), *([Grid(headings, lines)] if lines else [])]

    def notices(self, with_cause: bool = True) -> list[str]:
        """A run that fell back to the CPU ends with a forecast, or else with the way to get one."""
        wanted = self.plan.study_options.get(FOR_A_CARD, {}).get("comparison_id")
        baseline = next((one for one in self.shown if one.cell.comparison_id == wanted and one.ran), None)
        if not baseline or not with_cause:
            return super().notices(with_cause)
        line = "For a forecast on a GPU"
        if len(found := self.analysis.forecasts.get(baseline.cell.cell_id, [])) > 1:
            has_a_batch = baseline.cell.unit == "samples"
            work = setting.joined(setting.activity(baseline), forecasts.size(found[1], has_a_batch))
            speed = forecasts.on_speed(found[1], has_a_batch)
            line = f"A forecast, not a measurement, for {work}. {speed} For other cards"
        command = self.commands.for_cells("forecast", [baseline], precision=None)
        return [*super().notices(with_cause), f"{line}: {command}"]

    def searches(self) -> list[Search]:
        lines: dict[tuple[str, str], dict[str, list[list[str]]]] = {}
        for result in self.shown:
            own = [_trial_line(result)] if is_trial(result) else self._lines_not_tried(result)
            if own:
                series = result.cell.series, self.subject(result)
                lines.setdefault(series, {}).setdefault(result.cell.precision, []).extend(own)
        headings = ["Precision", "Change", "Over the best so far", "Kept"]
        return [
            Search(subject, "the search, with one round a trial", Grid(headings, [*joined(*own.values())]))
            for (_, subject), own in lines.items()
        ]

    def _lines_not_tried(self, result: CellResult) -> list[list[str]]:
        cell = result.cell
        if not is_first_look(cell) or not result.ran:
            return []
        if is_hopeless(result, self.analysis.results[cell.baseline_id], self.plan):
            return [[cell.precision, "any", "not tried: the device only emulates this format", ""]]
        return [
            [cell.precision, name, f"not tried: it acts on {percent(share)} of a step", ""]
            for name, share in too_small_to_try(result).items()
            if name in changes_offered(self.plan, cell.series)
        ]

    def overall(self) -> list[str]:
        """Names the fastest framework for each workload that ran in several."""
        found = []
        for group in by_environment(self.answers):
            sound = [best for best in map(_advised, group.answers) if best.trustworthy and best.throughput]
            if len(sound) > 1:
                top = sorted(sound, key=lambda result: -result.throughput.value)[:2]
                first, second = (f"{self.environment_title(result)} in {result.label}" for result in top)
                ratio = top[0].throughput.value / top[1].throughput.value
                doubt = ". They were timed in different rounds, so that gap may be only noise"
                found.append(
                    f"The fastest for {group.subject} is {first}, at {times(ratio)} the speed of "
                    f"{second}{doubt if too_close(ratio, *top) else ''}."
                )
        return found

    def side_by_side(self) -> list[Table]:
        """Gives a table for each workload that ran in several environments."""
        found = []
        for group in (group for group in by_environment(self.answers) if len(group.answers) > 1):
            lines = [
                [self.environment_title(answer.baseline), *group.speeds(answer), *_counts(answer)]
                for answer in group.answers
            ]
            grid = Grid(["Framework", *group.labels, "Parameters", "MACs"], lines)
            found.append(Table(group.subject, group.setting, grid))
        return found

    def plots(self) -> Iterator[Plot]:
        splits = (answer for answer in self.answers if answer.baseline.cell.stage == SPLIT)
        panels = [(answer, chain) for answer in splits for chain in chains(answer.results)]
        title = "Where the gain comes from"
        return panelled("gain", title, CAPTION, panels, _draw_factors, lambda chain: 0.36 * (len(chain) + 2))


def _beside(result: CellResult, forecast: Forecast) -> list[str]:
    peak, is_baseline = result.readings.allocator_peak_bytes, result.cell.role == "baseline"
    return [
        result.label,
        forecasts.roughly(forecast.throughput),
        significant(result.throughput.value),
        forecasts.gain(forecast.speedup()),
        times(result.speedup.value) if result.speedup and not is_baseline else ABSENT,
        forecasts.memory(forecast.memory_bytes),
        size(peak) if peak else ABSENT,
    ]


def _advised(answer: Answer) -> CellResult:
    decision, best = recommend(answer.results)
    return best if decision == USE and best else answer.baseline


def _counts(answer: Answer) -> list[str]:
    counted = [result.engagement for result in answer.results]
    columns = [found.parameters for found in counted], [found.macs for found in counted]
    return [next((f"{count:,}" for count in column if count), ABSENT) for column in columns]


def _trial_line(trial: CellResult) -> list[str]:
    failure = textwrap.shorten(f"{STATUS_WORDS[trial.outcome.status]}: {trial.outcome.reason}", 90)
    gain = times(trial.speedup.value) if trial.speedup else failure
    return [trial.cell.precision, trial.cell.variant, gain, "yes" if is_kept(trial) else ""]


def _on_factors(chain: list[CellResult], baseline: CellResult) -> str:
    last, unused = chain[-1], [part for part in PARTS if part not in map(factor_name, chain)]
    factors = listed(
        f"{factor_name(step)} {ratio_with_interval(step.timing.reference_speedup)}" for step in chain
    )
    total = f"{ratio_with_interval(last.speedup)} the speed of plain {baseline.label}"
    unkept = f" No change of {listed(unused, 'or')} was kept." if unused else ""
    return f"Tuned {last.cell.precision} runs at {total}: {factors}.{unkept}"


def _draw_factors(ax: Axes, chain: list[CellResult]) -> None:
    """Lays the factors of the total gain end to end."""
    last = chain[-1]
    gains = [*((step, step.timing.reference_speedup) for step in chain), (last, last.speedup)]
    for line, (step, gain) in enumerate(gains):
        start, end = step.speedup.value / gain.value, step.speedup.value
        ax.barh(line, end - start, 0.62, left=start, color=colour(step.label))
        ax.plot([end] * 2, [line - 0.31, line + 0.31], color=INK, linewidth=1.5)
        text = ratio_with_interval(gain)
        ax.annotate(text, (max(start, end), line), (8, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(gains)), [*map(factor_name, chain), f"total, {last.cell.precision}"])
    ax.set_ylim(len(chain) + 0.6, -0.6)
    ax.tick_params(axis="y", length=0)
    ratio_axis(ax, [step.speedup.value for step in chain])
