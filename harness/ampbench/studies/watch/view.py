"""Watched commands, shown by their wall time."""

from collections.abc import Iterator
from functools import partial

from ampbench.analysis.estimate import UNKNOWN, Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, significant
from ampbench.report.plots.bars import WHISKERS, line_plot, with_whiskers
from ampbench.report.plots.style import Plot
from ampbench.report.tables.comparison import Column, column
from ampbench.report.view import View
from ampbench.studies.watch.results import WatchAnalysis
from ampbench.text import counted

SLOW_FIRST_RUN = 1.3


class WatchView(View):
    analysis: WatchAnalysis
    row_heading = "Command"
    unaudited = "Figures cover each whole command, start-up included. Its numbers were not audited."
    next_step = "Wrap the model in a Task, and `ampbench explain` will test that."

    def subject(self, result: CellResult) -> str:
        return "Watched commands"

    def size(self, results: list[CellResult]) -> str:
        return ""

    def overview_name(self, baseline: CellResult, particulars: str) -> str:
        return "watched commands"

    def pace(self, result: CellResult) -> str:
        return f"takes {duration(self._wall(result).value)}"

    def captions(self, results: list[CellResult]) -> list[str]:
        return [f"{each.label}: {each.cell.options['command']}" for each in results]

    def cell_notes(self, result: CellResult) -> Iterator[str]:
        yield from super().cell_notes(result)
        times = self.analysis.own_columns(result)
        if (
            times
            and (later := times.later_wall_seconds)
            and times.first_wall_seconds > SLOW_FIRST_RUN * later
        ):
            first = duration(times.first_wall_seconds)
            yield (
                f"the first run took {first} and later ones {duration(later)}, as when caches fill. Watch "
                "it again."
            )

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        first, *others = super().column_groups(results, everything)
        wall = column("Wall time", self._wall, lambda seconds: duration(seconds.value))
        return [[wall, *first, column("J/run", self._energy, significant)], *others]

    def plots(self) -> Iterator[Plot]:
        draw = partial(with_whiskers, unit="seconds (less is better)")
        return line_plot(self, "wall-time", "Wall time", WHISKERS, self._wall, draw)

    def method(self) -> str:
        return (
            f"The plan is {counted(self.plan.rounds, 'round')}. In each, every command runs once, in an "
            "order that rotates. A speed-up is the geometric mean of the rounds' ratios to the first "
            "command, with its 95% interval in brackets."
        )

    def _wall(self, result: CellResult) -> Estimate:
        return times.wall_seconds if (times := self.analysis.own_columns(result)) else UNKNOWN

    def _energy(self, result: CellResult) -> float | None:
        return times.energy_j_per_run if (times := self.analysis.own_columns(result)) else None
