"""Which machine is best for each workload, from several runs: by speed, energy and cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ampbench.analysis.answer import ACTIVITIES, Answer, answers
from ampbench.analysis.changes import ACCELERATOR_DRIFT, CPU_DRIFT
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.store.tables import StoredRun
from ampbench.text import listed


@dataclass(frozen=True, eq=False)
class Source:
    """One run among those that a report shows."""

    number: int
    stored: StoredRun
    summary: pd.DataFrame

    @property
    def device(self) -> str:
        return listed(device.name for device in self.stored.manifest.plan.devices.values())

    @property
    def name(self) -> str:
        """Not its folder's, which people name after hosts."""
        return f"{self.number}. {self.device}"

    @cached_property
    def answers(self) -> list[Answer]:
        return answers(self.summary, self.stored)


class Choice(NamedTuple):
    subject: str
    setting: str
    rows: list[Row]  # each machine's fastest sound cell, the fastest first
    verdict: str


def read_prices(typed: Mapping[str, object], sources: Sequence[Source]) -> dict[int, float]:
    """An hour's price by run. A run is named by its folder, its number, or words of its device's name."""
    prices: dict[int, float] = {}
    for name, text in typed.items():
        price = spelling.scalar(str(text).strip().lstrip("$€£"))
        if isinstance(price, str) or price <= 0:
            raise UsageError(f"--price takes RUN=PRICE, such as H100=3.50, not {name}={text}.")
        folder, words = Path(name).expanduser(), set(_words(name))
        found = [
            each
            for each in sources
            if name in (str(each.number), each.stored.folder.name)
            or (folder.is_dir() and folder.samefile(each.stored.folder))
        ] or [each for each in sources if words and words <= set(_words(each.device))]
        if len({each.device for each in found}) != 1:
            fault = "fits several devices" if found else "fits no run"
            raise UsageError(
                f"--price: {name!r} {fault}. The runs: {'; '.join(each.name for each in sources)}."
            )
        prices |= dict.fromkeys((each.number for each in found), float(price))
    return prices


def labelled(source: Source, price: float | None) -> Source:
    cost = (price or float("nan")) / 3600 / source.summary["throughput"] * 1e6
    summary = source.summary.assign(
        run=source.number, machine=source.name, price_per_hour=price, cost_per_million=cost
    )
    return Source(source.number, source.stored, summary)


def choices(sources: Sequence[Source]) -> list[Choice]:
    """One model at one shape is compared. Each machine may use its own framework, precision and batch."""
    groups: dict[tuple[str, str, str], dict[int, Row]] = {}
    for source in sources:
        for row in (row for answer in source.answers for row in answer.rows):
            if row["throughput"] and row["role"] != "control" and trustworthy(row):
                shape = row["shape"] + ", real images" * bool(source.stored.manifest.plan.images)
                best = groups.setdefault((row["workload"], row["mode"], shape), {})
                if row["throughput"] > best.get(source.number, {}).get("throughput", 0):
                    best[source.number] = row
    found = []
    for (workload, mode, shape), best in groups.items():
        if len(best) > 1 or any(row["cost_per_million"] for row in best.values()):
            rows = sorted(best.values(), key=lambda row: -row["throughput"])
            found.append(Choice(f"{workload} {ACTIVITIES[mode]}", shape, rows, _verdict(rows)))
    return found


def _verdict(rows: list[Row]) -> str:
    sentences = []
    for key, title, sign in (
        ("throughput", "Fastest", -1),
        ("cost_per_million", "Cheapest", 1),
        ("energy_j_per_sample", "Least energy", 1),
    ):
        known = sorted((row for row in rows if row[key]), key=lambda row: sign * row[key])
        if len(known) > 1:
            close = [row["machine"] for row in known[1:] if _too_close(known[0], row, key)]
            sentences.append(
                f"{title}{' of those with a figure' * (len(known) < len(rows))}: {known[0]['machine']}"
                + (f", but too close to {listed(close)} to call." if close else ".")
            )
    return " ".join(sentences)


def _too_close(first: Row, second: Row, key: str) -> bool:
    """Energy and cost go as one over throughput, and so share its uncertainty."""
    margin = 1 + (CPU_DRIFT if "cpu" in (first["device"], second["device"]) else ACCELERATOR_DRIFT) / 100
    for row in (first, second):
        margin *= (row["throughput_high"] or row["throughput"]) / row["throughput"]
    return bool(1 / margin < first[key] / second[key] < margin)


def _words(name: str) -> list[str]:
    return name.lower().replace("-", " ").split()
