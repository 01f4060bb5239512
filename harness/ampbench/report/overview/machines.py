"""Which machine is best for each workload, from several runs: by speed, energy and cost."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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
from ampbench.report.wording.setting import activity, joined
from ampbench.store.stored_run import StoredRun
from ampbench.text import counted, listed


@dataclass(frozen=True, eq=False)
class Source:
    """One run among those that a report shows."""

    number: int
    view: View
    prices: Mapping[str, float] = field(default_factory=dict)  # of an hour, by machine

    @property
    def stored(self) -> StoredRun:
        return self.view.run

    @property
    def device(self) -> str:
        return device_names(self.view.plan)

    @cached_property
    def summary(self) -> pd.DataFrame:
        entries = [self.entry(result) for result in self.view.shown]
        return self.view.summary.assign(
            run=self.number,
            machine=[each.machine for each in entries],
            price_per_hour=pd.Series([self.prices.get(each.machine) for each in entries], dtype=float),
            cost_per_million=pd.Series([each.cost_per_million for each in entries], dtype=float),
        )

    @cached_property
    def answers(self) -> list[Answer]:
        """With their rows of the summary, in which `precision` is the cell's label."""
        by_cell = dict(zip((each.cell.cell_id for each in self.view.shown), rows(self.summary), strict=True))
        return [
            replace(
                answer,
                rows=[by_cell[each.cell.cell_id] | {"precision": each.label} for each in answer.results],
            )
            for answer in self.view.answers
        ]

    def entry(self, result: CellResult) -> "Entry":
        machine = f"{self.number}. {result.location.hardware}"
        priced = machine in self.prices and result.throughput
        return Entry(
            result, machine, self.prices[machine] / 3600 / result.throughput.value * 1e6 if priced else None
        )


def run_names(sources: Sequence[Source]) -> dict[int, str]:
    """By number. Runs on one device are told apart by what they ran, or else by when. Never by their folders,
    which people name after hosts."""

    def work(source: Source) -> str:
        cells = source.view.plan.cells
        names = list(dict.fromkeys(cell.workload.rpartition("/")[2] for cell in cells))
        frameworks, ranks = {cell.framework for cell in cells}, max(cell.ranks for cell in cells)
        return joined(
            listed(names) if len(names) < 3 else counted(len(names), "workload"),
            counted(len(frameworks), "framework") if len(frameworks) > 1 else "",
            counted(ranks, "rank") if ranks > 1 else "",
        )

    names = {each.number: each.device for each in sources}
    for detail in (work, lambda source: source.stored.manifest.started[:16].replace("T", " ")):
        counts = Counter(names.values())
        names |= {
            each.number: joined(names[each.number], detail(each))
            for each in sources
            if counts[names[each.number]] > 1
        }
    return {number: f"{number}. {name}" for number, name in names.items()}


class Entry(NamedTuple):
    """A cell among those of several runs."""

    result: CellResult
    machine: str
    cost_per_million: float | None


class Measure(NamedTuple):
    name: str
    heading: str
    unit: str
    best: str  # what the winner is called
    of: Callable[[Entry], float | None]


SPEED = Measure(
    "speed",
    "Samples/s",
    "samples a second (more is better)",
    "Fastest",
    lambda each: each.result.throughput.or_none()[0],
)
ENERGY = Measure(
    "energy",
    "J/sample",
    "joules a sample (less is better)",
    "Least energy",
    lambda each: each.result.readings.energy_j_per_sample,
)
COST = Measure(
    "cost",
    "Cost/million",
    "cost of a million samples (less is better)",
    "Cheapest",
    lambda each: each.cost_per_million,
)


class Choice(NamedTuple):
    subject: str
    setting: str
    entries: list[Entry]  # each machine's fastest sound cell, the fastest first
    verdict: str


def read_prices(typed: Mapping[str, object], sources: Sequence[Source]) -> dict[str, float]:
    """An hour's price by machine. That is named by its run's folder or number, or words of its devices."""
    machines = [
        (each, name)
        for each in sources
        for name in dict.fromkeys(one.location.hardware for one in each.view.shown)
    ]
    prices: dict[str, float] = {}
    for name, text in typed.items():
        price = spelling.scalar(str(text).strip().lstrip("$€£"))
        if isinstance(price, str) or price <= 0:
            raise UsageError(f"--price takes RUN=PRICE, such as H100=3.50, not {name}={text}.")
        folder, words = Path(name).expanduser(), _words(name)
        found = [
            (each, hardware)
            for each, hardware in machines
            if name in (str(each.number), each.stored.folder.name)
            or (folder.is_dir() and folder.samefile(each.stored.folder))
        ] or [
            (each, hardware)
            for each, hardware in machines
            # One card's price is not that of "2 x" the card.
            if words and words <= _words(hardware) and not (_words(hardware) - words) & {"x", "and"}
        ]
        if len({hardware for _, hardware in found}) != 1:
            fault = "fits several devices" if found else "fits no run"
            known = "; ".join(f"{each.number}. {hardware}" for each, hardware in machines)
            raise UsageError(f"--price: {name!r} {fault}. The runs: {known}.")
        prices |= {f"{each.number}. {hardware}": float(price) for each, hardware in found}
    return prices


def choices(sources: Sequence[Source]) -> list[Choice]:
    """One model at one shape, in one framework. Each machine may use its own precision and batch."""
    groups: dict[tuple[str, str], dict[str, Entry]] = {}
    for source in sources:
        for result in (result for answer in source.view.answers for result in answer.results):
            if result.throughput and result.cell.role != "control" and result.trustworthy:
                shape = f"{result.shape}, real images" if source.view.plan.images else result.shape
                best, entry = groups.setdefault((_work(source, result), shape), {}), source.entry(result)
                best[entry.machine] = max(
                    best.get(entry.machine, entry), entry, key=lambda each: each.result.throughput.value
                )
    found = []
    for (subject, shape), best in groups.items():
        if len(best) > 1 or any(map(COST.of, best.values())):
            entries = sorted(best.values(), key=lambda each: -each.result.throughput.value)
            verdicts = (_verdict(entries, measure) for measure in (SPEED, COST, ENERGY))
            found.append(Choice(subject, shape, entries, " ".join(filter(None, verdicts))))
    return found


def _work(source: Source, result: CellResult) -> str:
    """Ranks on several GPUs are a machine of their own, but ranks that share a CPU are another way to run."""
    cell, manifest = result.cell, source.stored.manifest
    environment = manifest.environments.get(manifest.plan.cell[cell.baseline_id].environment)
    ranks = counted(cell.ranks, "rank") if cell.ranks > 1 and result.location.device == "cpu" else ""
    return joined(activity(result), environment.title if environment else "", ranks)


def _verdict(entries: list[Entry], measure: Measure) -> str:
    known = [(value, each) for each in entries if (value := measure.of(each))]
    if len(known) < 2:
        return ""
    (best, winner), *others = sorted(known, key=lambda pair: pair[0], reverse=measure is SPEED)
    close = [each.machine for value, each in others if too_close(best / value, winner.result, each.result)]
    title = measure.best if len(known) == len(entries) else f"{measure.best} of those with a figure"
    return f"{title}: {winner.machine}" + (f", but too close to {listed(close)} to call." if close else ".")


def too_close(ratio: float, *pair: CellResult) -> bool:
    """Energy and cost go as one over throughput, and so share its uncertainty."""
    margin = (
        1 + (CPU_DRIFT if any(each.location.device == "cpu" for each in pair) else ACCELERATOR_DRIFT) / 100
    )
    for speed in (each.throughput for each in pair if each.throughput.has_interval):
        margin *= speed.high / speed.value
    return 1 / margin < ratio < margin


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\s()-]+", re.sub(r"(?<=\d)x\b", " x", name.lower())))
