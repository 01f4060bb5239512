"""The runs that an overview shows: their names, their machines and those machines' prices."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ampbench.analysis.changes import ACCELERATOR_DRIFT, CPU_DRIFT
from ampbench.analysis.location import device_names
from ampbench.analysis.result import CellResult
from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.report.summary import rows
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.setting import joined
from ampbench.text import counted, listed


class Entry(NamedTuple):
    """A cell among those of several runs."""

    result: CellResult
    machine: str
    speed: float | None  # in samples a second
    energy: float | None  # in joules a sample
    cost: float | None  # of a million samples


@dataclass(frozen=True, eq=False)
class Source:
    """One run among those that a report shows."""

    number: int
    view: View
    prices: Mapping[str, float] = field(default_factory=dict)  # of an hour, by machine

    @property
    def results(self) -> list[CellResult]:
        return [result for answer in self.view.answers for result in answer.results]

    @cached_property
    def summary(self) -> pd.DataFrame:
        entries = list(map(self.entry, self.view.shown))
        return self.view.summary.assign(
            run=self.number,
            machine=[entry.machine for entry in entries],
            price_per_hour=pd.Series([self.prices.get(entry.machine) for entry in entries], dtype=float),
            cost_per_million=pd.Series([entry.cost for entry in entries], dtype=float),
        )

    @cached_property
    def answers(self) -> list[Answer]:
        """The answers get their rows of the summary, in which `precision` is the cell's label."""
        labelled = rows(self.summary.assign(precision=[result.label for result in self.view.shown]))
        by_cell = {row["cell_id"]: row for row in labelled}
        return [
            replace(answer, rows=[by_cell[result.cell.cell_id] for result in answer.results])
            for answer in self.view.answers
        ]

    def entry(self, result: CellResult) -> Entry:
        machine, speed = f"{self.number}. {result.location.hardware}", result.throughput.or_none()[0]
        cost = self.prices[machine] / 3600 / speed * 1e6 if machine in self.prices and speed else None
        return Entry(result, machine, speed, result.readings.energy_j_per_sample, cost)

    def anchor(self, result: CellResult) -> str:
        """Names the place of a cell's answer on the page."""
        return f"run-{self.number}-{result.cell.comparison_id}"


def run_names(sources: Sequence[Source]) -> dict[Source, str]:
    """Runs on one device are told apart by what they ran, or else by when.

    Their folders are never used, since people name those after hosts.
    """

    def work(source: Source) -> str:
        cells = source.view.plan.cells
        names = list(dict.fromkeys(cell.workload.rpartition("/")[2] for cell in cells))
        frameworks, ranks = {cell.framework for cell in cells}, max(cell.ranks for cell in cells)
        return joined(
            listed(names) if len(names) < 3 else counted(len(names), "workload"),
            counted(len(frameworks), "framework") if len(frameworks) > 1 else "",
            counted(ranks, "rank") if ranks > 1 else "",
        )

    names = {source: device_names(source.view.plan) for source in sources}
    for detail in (work, lambda source: source.view.manifest.started[:16].replace("T", " ")):
        counts = Counter(names.values())
        names |= {source: joined(name, detail(source)) for source, name in names.items() if counts[name] > 1}
    return {source: f"{source.number}. {name}" for source, name in names.items()}


def read_prices(typed: Mapping[str, object], sources: Sequence[Source]) -> dict[str, float]:
    """Gives an hour's price by machine. A price names a run's folder or number, or words of its devices."""
    machines = {
        source.entry(result).machine: (source, result.location.hardware)
        for source in sources
        for result in source.view.shown
    }
    prices: dict[str, float] = {}
    for name, text in typed.items():
        price = spelling.scalar(str(text).strip().lstrip("$€£"))
        if isinstance(price, str) or price <= 0:
            raise UsageError(f"--price takes RUN=PRICE, such as H100=3.50, not {name}={text}.")
        found = {machine: devices for machine, (source, devices) in machines.items() if _is_run(name, source)}
        found = found or {
            machine: devices for machine, (_, devices) in machines.items() if _fits(name, devices)
        }
        if len(set(found.values())) != 1:
            fault = "fits several devices" if found else "fits no run"
            raise UsageError(f"--price: {name!r} {fault}. The runs: {'; '.join(machines)}.")
        prices |= dict.fromkeys(found, float(price))
    return prices


def _is_run(name: str, source: Source) -> bool:
    typed, folder = Path(name).expanduser(), source.view.run.folder
    return name in (str(source.number), folder.name) or (typed.is_dir() and typed.samefile(folder))


def _fits(name: str, devices: str) -> bool:
    """One card's price is not that of "2 x" the card."""
    typed, words = (
        set(re.findall(r"[^\s()-]+", re.sub(r"(?<=\d)x\b", " x", text.lower()))) for text in (name, devices)
    )
    return bool(typed) and typed <= words and not (words - typed) & {"x", "and"}


def too_close(ratio: float, *pair: CellResult) -> bool:
    """Energy and cost go as one over throughput, and so share its uncertainty."""
    on_a_cpu = any(result.location.device == "cpu" for result in pair)
    margin = 1 + (CPU_DRIFT if on_a_cpu else ACCELERATOR_DRIFT) / 100
    for speed in (result.throughput for result in pair if result.throughput.has_interval):
        margin *= speed.high / speed.value
    return 1 / margin < ratio < margin
