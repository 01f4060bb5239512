"""Which machine is best for each workload, from several runs: by speed, energy and cost."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import significant
from ampbench.report.console import ABSENT, Grid
from ampbench.report.overview.machines import Entry, Source, too_close
from ampbench.report.plots.bars import Row, draw_bars, height
from ampbench.report.plots.style import Plot, panelled
from ampbench.report.wording.setting import activity, joined
from ampbench.text import counted, listed

MOST_DRAWN = 12
CAPTION = "Each machine's fastest precision whose numbers were not found wrong."


class Measure(NamedTuple):
    name: str  # of its field in Entry
    heading: str
    unit: str
    best: str  # what the winner is called

    def known(self, entries: list[Entry]) -> list[tuple[float, Entry]]:
        return [(value, entry) for entry in entries if (value := getattr(entry, self.name))]


SPEED = Measure("speed", "Samples/s", "samples a second (more is better)", "Fastest")
ENERGY = Measure("energy", "J/sample", "joules a sample (less is better)", "Least energy")
COST = Measure("cost", "Cost/million", "cost of a million samples (less is better)", "Cheapest")


class Choice(NamedTuple):
    """The machines that ran one model at one shape, in one framework, each in its own precision and batch."""

    subject: str
    setting: str
    entries: list[Entry]  # each machine's fastest sound cell, the fastest first

    @property
    def verdict(self) -> str:
        return " ".join(filter(None, (_winner(self.entries, measure) for measure in (SPEED, COST, ENERGY))))

    @property
    def grid(self) -> Grid:
        shown, lines = [measure for measure in (SPEED, ENERGY, COST) if measure.known(self.entries)], []
        for entry in self.entries:
            result, values = entry.result, (getattr(entry, measure.name) for measure in shown)
            ranks = f"{result.cell.ranks} ranks" if result.cell.ranks > 1 else ""
            doubt = "" if result.verdict.numerics else "numbers not checked"
            name = joined(result.cell.environment, result.label, f"batch {result.batch_size}", ranks, doubt)
            texts = (significant(value) if value else ABSENT for value in values)
            lines.append([entry.machine, name, *texts])
        headings = (measure.heading for measure in shown)
        return Grid(["Machine", "Fastest with correct numbers", *headings], lines)


def choices(sources: Sequence[Source]) -> list[Choice]:
    groups: dict[tuple[str, str], dict[str, Entry]] = {}
    for source in sources:
        for result in source.results:
            if result.throughput and result.cell.role != "control" and result.trustworthy:
                shape = f"{result.shape}, real images" if source.view.plan.images else result.shape
                best, entry = groups.setdefault((_work(source, result), shape), {}), source.entry(result)
                best[entry.machine] = max(best.get(entry.machine, entry), entry, key=_speed)
    found = (Choice(*work, sorted(best.values(), key=_speed, reverse=True)) for work, best in groups.items())
    return [choice for choice in found if len(choice.entries) > 1 or COST.known(choice.entries)]


def choice_plots(chosen: list[Choice]) -> Iterator[Plot]:
    def row(y: int, value: float, entry: Entry) -> Row:
        text = f"{significant(value)} ({entry.result.label})"
        return Row(y, entry.machine, entry.result, Estimate(value), text)

    for measure in (SPEED, ENERGY, COST):
        panels = [
            (choice, [row(y, *known) for y, known in enumerate(measure.known(choice.entries))])
            for choice in chosen[:MOST_DRAWN]
        ]
        draw = partial(draw_bars, unit=measure.unit, room=1.7)
        yield from panelled(measure.name, measure.name.capitalize(), CAPTION, panels, draw, height)


def _speed(entry: Entry) -> float:
    return entry.result.throughput.value


def _work(source: Source, result: CellResult) -> str:
    """Ranks on several GPUs are a machine of their own, but ranks that share a CPU are another way to run."""
    cell, manifest = result.cell, source.view.manifest
    environment = manifest.environments.get(manifest.plan.cell[cell.baseline_id].environment)
    ranks = counted(cell.ranks, "rank") if cell.ranks > 1 and result.location.device == "cpu" else ""
    return joined(activity(result), environment.title if environment else "", ranks)


def _winner(entries: list[Entry], measure: Measure) -> str:
    if len(known := measure.known(entries)) < 2:
        return ""
    (best, winner), *others = sorted(known, key=lambda pair: pair[0], reverse=measure is SPEED)
    close = [other.machine for value, other in others if too_close(best / value, winner.result, other.result)]
    title = measure.best if len(known) == len(entries) else f"{measure.best} of those with a figure"
    return f"{title}: {winner.machine}" + (f", but too close to {listed(close)} to call." if close else ".")
