"""Gives the rules for causes the experiments to judge, and finds where a step's time and memory go."""

from dataclasses import dataclass, replace
from functools import cached_property

from ampbench.analysis.causes.case import PARTS, Case, ExperimentRecord, Experiments
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.results import Analysis


@dataclass(frozen=True)
class Breakdown:
    matmul_flops: float | None = None
    convolution_flops: float | None = None
    peak_flops: float | None = None
    cached_throughput: float | None = None
    loader_throughput: float | None = None
    memory_split: dict[str, int] | None = None
    experiment_failures: dict[str, str] | None = None
    step_split: dict[str, float] | None = None
    operator_seconds: dict[str, float] | None = None


class ExplainAnalysis(Analysis):
    @cached_property
    def _records(self) -> dict[str, list[ExperimentRecord]]:
        return self.run.by_cell("experiment", ExperimentRecord)

    def causes(self, case: Case) -> list[Cause]:
        return super().causes(case if case.result.cell.devices else replace(case, records=self._records))

    def own_columns(self, result: CellResult) -> Breakdown | None:
        if result.cell.devices or not result.timing.by_round:
            return None
        made = Experiments(result, self._records[result.cell.cell_id], self.plan.devices[result.cell.device])
        split = {name: made.share(kind) * made.compute_seconds for kind, name in PARTS.items()}
        split["host"] = max(made.compute_seconds - sum(split.values()), 0)
        split["waiting for input"] = made.step_seconds - made.compute_seconds
        return Breakdown(
            matmul_flops=made.typical.matmul_flops,
            convolution_flops=made.typical.convolution_flops,
            peak_flops=max(made.flops.values(), default=None),
            cached_throughput=made.typical.cached_throughput,
            loader_throughput=made.typical.loader_throughput,
            memory_split=made.typical.memory_split,
            experiment_failures=_always_failed(made.records),
            step_split=split if made.profiles else None,
            operator_seconds=made.operator_seconds or None,
        )


def _always_failed(records: list[ExperimentRecord]) -> dict[str, str]:
    """The audit tries other experiments than the timed rounds do, so the two are judged apart."""
    groups = [[record for record in records if bool(record.round) == timed] for timed in (True, False)]
    return {
        name: reason
        for group in filter(None, groups)
        for name, reason in group[0].failures.items()
        if all(name in record.failures for record in group)
    }
