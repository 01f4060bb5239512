"""The evidence that a rule judges: a cell's result, and what `explain`'s experiments measured of it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any

from ampbench.analysis.result import Cause, CellResult
from ampbench.messages.experiments import Experiment, ProfiledOperator
from ampbench.protocols.device import Device
from ampbench.store.record_types import Stamp

HEAVY = ("matmul", "convolution")
PARTS = {"matmul": "matmuls", "convolution": "convolutions", "cast": "casts", "other": "other operators"}
NO_GAIN = 1.15  # a speed-up under this is too small to count


@dataclass(frozen=True, kw_only=True)
class ExperimentRecord(Stamp, Experiment):
    failures: dict[str, str] = field(default_factory=dict)  # why, by experiment


@dataclass(frozen=True)
class Experiments:
    result: CellResult
    records: list[ExperimentRecord]  # one a round, and one from the audit
    device: Device

    def by_round(self, measure: str) -> list[float]:
        return [value for record in self.records if (value := getattr(record, measure)) is not None]

    @cached_property
    def typical(self) -> Experiment:
        """Each real number is its mean over the rounds, and anything else is as it was first measured."""
        pooled = {
            measure.name: fmean(values) if measure.type == float | None else values[0]
            for measure in fields(Experiment)
            if (values := self.by_round(measure.name))
        }
        return Experiment(**pooled)  # type: ignore[arg-type]

    @property
    def flops(self) -> dict[str, float]:
        """The rate of one large operator of each heavy kind."""
        rates = {"matmul": self.typical.matmul_flops, "convolution": self.typical.convolution_flops}
        return {kind: rate for kind, rate in rates.items() if rate}

    @property
    def cached_gains(self) -> list[float]:
        """The speed on cached batches over the speed on the live loader, in each round."""
        live = self.result.timing.by_round if self.result.timing.live_data else {}
        return [
            record.cached_throughput / live[record.round]
            for record in self.records
            if live and record.cached_throughput
        ]

    @property
    def fixed_shares(self) -> list[float]:
        """The share of the step that does not grow with the batch, in each round."""
        pairs = zip(self.by_round("resized_step_ratio"), self.by_round("batch_factor"), strict=True)
        return [min(max(1 - (ratio - 1) / (factor - 1), 0), 1) for ratio, factor in pairs]

    @property
    def step_seconds(self) -> float:
        return self.result.timing.step_seconds or 0.0

    @property
    def compute_seconds(self) -> float:
        """How long a step takes once its batch is there."""
        return self.step_seconds / max(geometric_mean(self.cached_gains or [1]), 1)

    @property
    def heavy_seconds(self) -> float:
        return self.share(*HEAVY) * self.compute_seconds

    def step_gain(self, computing_gain: float) -> float:
        """What the whole step gains from faster computing, given that its wait for input stays."""
        return self.step_seconds / (self.step_seconds - self.compute_seconds * (1 - 1 / computing_gain))

    @cached_property
    def profiles(self) -> list[list[tuple[ProfiledOperator, float]]]:
        """Each round's operators, with their shares of the computing."""
        found = []
        for record in self.records:
            if operators := record.operators:
                # The profiler's own cost is not the host's. Operators that overlap share the step.
                step = min(record.cached_seconds or 0, record.profiled_seconds or 0)
                whole = max(step, sum(operator.seconds for operator in operators))
                found.append([(operator, operator.seconds / whole) for operator in operators])
        return found

    def share(self, *kinds: str, with_tiny: bool = True) -> float:
        """The share of the computing that operators of these kinds take. It is 0 with no profile."""
        by_round = [
            sum(share for timed, share in profile if timed.kind in kinds and (with_tiny or not timed.tiny))
            for profile in self.profiles
        ]
        return fmean(by_round or [0])

    @property
    def host_share(self) -> float:
        """The share in which no operator ran, with on a CPU the calls that are too short to be work."""
        return max(1 - self.share(*PARTS, with_tiny=self.device.accelerator), 0)

    @cached_property
    def operator_rounds(self) -> dict[str, list[float]]:
        """Each operator's seconds by round. Heavy ones and casts go by kind: precisions name them apart."""
        found: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(self.profiles))
        for index, profile in enumerate(self.profiles):
            for operator, share in profile:
                name = operator.name if operator.kind == "other" else PARTS[operator.kind]
                found[name][index] += share * self.compute_seconds
        return dict(found)

    @property
    def operator_seconds(self) -> dict[str, float]:
        return {name: fmean(rounds) for name, rounds in self.operator_rounds.items()}


@dataclass(frozen=True)
class Case:
    result: CellResult
    baseline: CellResult  # the cell itself, if it is the baseline or the baseline did not run
    device: Device
    cores: int
    compressed: list[CellResult]  # the same cell, with its gradients compressed
    records: Mapping[str, list[ExperimentRecord]] = field(default_factory=dict)  # `explain`'s, by cell

    @cached_property
    def own(self) -> Experiments:
        return Experiments(self.result, self.records.get(self.result.cell.cell_id, []), self.device)

    @cached_property
    def before(self) -> Experiments:
        """The experiments that were made on the baseline."""
        return Experiments(self.baseline, self.records.get(self.baseline.cell.cell_id, []), self.device)

    @property
    def untested(self) -> bool:
        """Whether no experiment ran the step, so that the run's own readings are all there is to go by."""
        return not self.own.typical.cached_throughput

    @property
    def amp(self) -> bool:
        return self.result.cell.is_amp and self.baseline is not self.result

    @property
    def caveat(self) -> str | None:
        """Why the cell's format may be slow on this device."""
        return self.device.caveats.get(self.result.cell.format)

    @property
    def speedup(self) -> float:
        return self.result.speedup.value if self.result.speedup else 1.0

    def cause(
        self,
        name: str,
        confirmed: bool,
        seconds: float | None = None,
        gain: float | None = None,
        speedup: float | None = None,
        **facts: Any,
    ) -> Cause:
        """The facts are whatever the cause's sentences need beyond the cell's own result."""
        facts |= {"baseline": self.baseline.cell.precision, "on_card": self.device.accelerator}
        return Cause(name, confirmed, seconds, gain, speedup, facts)
