"""What the experiments measured of one cell, pooled over its rounds."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import TypeVar

from ampbench.analysis.causes.case import Case
from ampbench.analysis.result import CellResult
from ampbench.messages.experiments import Experiment, ProfiledOperator
from ampbench.store.record_types import Stamp

HEAVY = ("matmul", "convolution")
PARTS = {"matmul": "matmuls", "convolution": "convolutions", "cast": "casts", "other": "other operators"}
Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True)
class ExperimentRecord(Stamp, Experiment):
    failures: dict[str, str] = field(default_factory=dict)  # why, by experiment


@dataclass(frozen=True)
class Trials:
    result: CellResult
    records: list[ExperimentRecord]  # one a round, and one from the audit
    accelerator: bool

    def each(self, measure: Callable[[Experiment], Value | None]) -> list[Value]:
        return [value for value in map(measure, self.records) if value is not None]

    def typical(self, measure: Callable[[Experiment], float | None]) -> float | None:
        return fmean(values) if (values := self.each(measure)) else None

    def flops(self, kind: str) -> float | None:
        return self.typical(lambda each: each.matmul_flops if kind == "matmul" else each.convolution_flops)

    @property
    def memory_split(self) -> dict[str, int] | None:
        return next(iter(self.each(lambda each: each.memory_split)), None)

    @property
    def failures(self) -> dict[str, str]:
        """The experiments that failed every time that they were tried."""
        groups = [
            [record for record in self.records if bool(record.round) == timed] for timed in (True, False)
        ]
        return {
            name: reason
            for group in groups
            for name, reason in (group[0].failures if group else {}).items()
            if all(name in record.failures for record in group)
        }

    @property
    def cached_gains(self) -> list[float]:
        """Cached batches over the live loader, in each round."""
        live = self.result.timing.by_round if self.result.timing.live_data else {}
        return [
            each.cached_throughput / live[each.round]
            for each in self.records
            if live and each.cached_throughput
        ]

    @property
    def step_seconds(self) -> float:
        return self.result.timing.step_seconds or 0.0

    @property
    def compute_seconds(self) -> float:
        """Of a step, once its batch is there."""
        return self.step_seconds / max(geometric_mean(self.cached_gains or [1]), 1)

    @cached_property
    def profiles(self) -> list[list[tuple[ProfiledOperator, float]]]:
        """Each round's operators, with their shares of the computing."""
        found = []
        for record in self.records:
            if operators := record.operators:
                # The profiler's own cost is not the host's. Operators that overlap share the step.
                step = min(record.cached_seconds or 0, record.profiled_seconds or 0)
                whole = max(step, sum(each.seconds for each in operators))
                found.append([(each, each.seconds / whole) for each in operators])
        return found

    def share(self, *kinds: str) -> float:
        return fmean(sum(share for each, share in found if each.kind in kinds) for found in self.profiles)

    @property
    def host_share(self) -> float:
        """Of the computing: when no operator ran, and on a CPU the calls that are too short to be work."""
        working = (
            sum(share for each, share in found if self.accelerator or not each.tiny)
            for found in self.profiles
        )
        return max(1 - fmean(working), 0)

    def operator_seconds(self) -> dict[str, list[float]]:
        """By round. Heavy operators and casts go by kind, since their names differ between precisions."""
        found: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(self.profiles))
        for index, operators in enumerate(self.profiles):
            for each, share in operators:
                found[each.name if each.kind == "other" else PARTS[each.kind]][index] += (
                    share * self.compute_seconds
                )
        return dict(found)

    @property
    def main_kind(self) -> str:
        return max(HEAVY, key=self.share) if self.profiles else HEAVY[0]


@dataclass(frozen=True)
class TestedCase(Case):
    trials: Trials
    baseline_trials: Trials
