"""Which machine is best for each workload, from several runs: by speed, energy and cost."""

import re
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
from ampbench.analysis.places import device_names
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.store.tables import StoredRun
from ampbench.text import listed

LABELS = ["run", "machine", "price_per_hour", "cost_per_million"]  # the columns that `labelled` adds


@dataclass(frozen=True, eq=False)
class Source:
    """One run among those that a report shows."""

    number: int
    stored: StoredRun
    summary: pd.DataFrame

    @property
    def device(self) -> str:
        return device_names(self.stored.manifest.plan)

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


def read_prices(typed: Mapping[str, object], sources: Sequence[Source]) -> dict[str, float]:
    """An hour's price by machine. That is named by its run's folder or number, or words of its devices."""
    machines = [(each, name) for each in sources for name in dict.fromkeys(each.summary["hardware"])]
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


def labelled(source: Source, prices: Mapping[str, float] | None = None) -> Source:
    machine = f"{source.number}. " + source.summary["hardware"]
    price = machine.map(prices or {}).astype(float)
    cost = price / 3600 / source.summary["throughput"] * 1e6
    summary = source.summary.assign(
        run=source.number, machine=machine, price_per_hour=price, cost_per_million=cost
    )
    return Source(source.number, source.stored, summary)


def choices(sources: Sequence[Source]) -> list[Choice]:
    """One model at one shape is compared. Each machine may use its own framework, precision and batch."""
    groups: dict[tuple[str, str, str], dict[str, Row]] = {}
    for source in sources:
        for row in (row for answer in source.answers for row in answer.rows):
            if row["throughput"] and row["role"] != "control" and trustworthy(row):
                shape = row["shape"] + ", real images" * bool(source.stored.manifest.plan.images)
                best = groups.setdefault((row["workload"], row["mode"], shape), {})
                if row["throughput"] > best.get(row["machine"], {}).get("throughput", 0):
                    best[row["machine"]] = row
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


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\s()-]+", re.sub(r"(?<=\d)x\b", " x", name.lower())))
