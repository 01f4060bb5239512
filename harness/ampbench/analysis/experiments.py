"""What `explain`'s experiments measured of one cell, pooled over its rounds."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any

from ampbench.analysis.frames import Row

HEAVY = ("matmul", "convolution")
PARTS = {"matmul": "matmuls", "convolution": "convolutions", "cast": "casts", "other": "other operators"}
HOST, INPUT = "host", "waiting for input"
# The backward pass has two products for each of the forward pass's.
PASSES = {"train": 3, "infer": 1}


@dataclass(frozen=True)
class Trials:
    row: Row
    records: list[Row]  # one a round, and one from the audit
    throughputs: dict[int, float]  # as timed, by round
    accelerator: bool

    def each(self, name: str) -> list[Any]:
        return [record[name] for record in self.records if name in record]

    def typical(self, name: str) -> float | None:
        return fmean(values) if (values := self.each(name)) else None

    @property
    def failures(self) -> dict[str, str]:
        """The experiments that failed every time that they were tried."""
        groups = [
            [record for record in self.records if bool(record["round"]) == timed] for timed in (True, False)
        ]
        return {
            name: reason
            for group in groups
            for name, reason in (group[0]["failures"] if group else {}).items()
            if all(name in record["failures"] for record in group)
        }

    @property
    def cached_gains(self) -> list[float]:
        """Cached batches over the live loader, in each round."""
        return [
            record["cached_throughput"] / self.throughputs[record["round"]]
            for record in self.records
            if self.row.get("live_data") and "cached_throughput" in record
        ]

    @property
    def compute_seconds(self) -> float:
        """Of a step, once its batch is there."""
        return float(self.row["step_seconds"] / max(geometric_mean(self.cached_gains or [1]), 1))

    @cached_property
    def profiles(self) -> list[list[Row]]:
        """Each round's operators, with their `share` of the computing."""
        found = []
        for record in self.records:
            if operators := record.get("operators"):
                # The profiler's own cost is not the host's. Operators that overlap share the step.
                step = min(record["cached_seconds"], record["profiled_seconds"])
                whole = max(step, sum(each["seconds"] for each in operators))
                found.append([each | {"share": each["seconds"] / whole} for each in operators])
        return found

    def share(self, *kinds: str) -> float:
        return fmean(sum(each["share"] for each in found if each["kind"] in kinds) for found in self.profiles)

    @property
    def host_share(self) -> float:
        """Of the computing: when no operator ran, and on a CPU the calls that are too short to be work."""
        working = (
            sum(each["share"] for each in found if self.accelerator or not each["tiny"])
            for found in self.profiles
        )
        return max(1 - fmean(working), 0)

    def operator_seconds(self) -> dict[str, list[float]]:
        """By round. Heavy operators and casts go by kind, since their names differ between precisions."""
        found: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(self.profiles))
        for index, operators in enumerate(self.profiles):
            for each in operators:
                name = each["name"] if each["kind"] == "other" else PARTS[each["kind"]]
                found[name][index] += each["share"] * self.compute_seconds
        return dict(found)

    @property
    def main_kind(self) -> str:
        return max(HEAVY, key=self.share) if self.profiles else HEAVY[0]

    def columns(self) -> Row:
        row = self.row
        found: Row = {name: self.typical(name) for name in ("matmul_flops", "convolution_flops")}
        peaks = [each for each in found.values() if each]
        found |= {
            "peak_flops": max(peaks, default=None),
            "cached_throughput": self.typical("cached_throughput"),
            "loader_throughput": self.typical("loader_throughput"),
            "memory_split": next(iter(self.each("memory_split")), None),
            "experiment_failures": self.failures,
        }
        if self.profiles:
            split = {name: self.share(kind) * self.compute_seconds for kind, name in PARTS.items()}
            split[HOST] = max(self.compute_seconds - sum(split.values()), 0)
            found["step_split"] = split | {INPUT: row["step_seconds"] - self.compute_seconds}
            found["operator_seconds"] = {name: fmean(each) for name, each in self.operator_seconds().items()}
        return found
