"""The causes that the experiments confirm, and where a step's time and memory go."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ampbench.analysis import causes
from ampbench.analysis.causes.card import throttled
from ampbench.analysis.causes.case import Case
from ampbench.analysis.causes.precision import tf32_baseline
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.results import Analysis
from ampbench.studies.explain import arithmetic_causes as arithmetic
from ampbench.studies.explain import waiting_causes as waiting
from ampbench.studies.explain.trials import PARTS, ExperimentRecord, TestedCase, Trials

LOADER_SETS_THE_PACE = 0.85
ANY_CELL = (waiting.input_bound, waiting.host_bound, waiting.contended, throttled)
AMP_CELL = (
    arithmetic.not_engaged,
    arithmetic.no_fast_path,
    arithmetic.slow_operator,
    arithmetic.little_matmul,
    arithmetic.misaligned,
    tf32_baseline,
    arithmetic.costly_cast,
    arithmetic.memory_not_activations,
)


@dataclass(frozen=True)
class Breakdown:
    matmul_flops: float | None
    convolution_flops: float | None
    peak_flops: float | None
    cached_throughput: float | None
    loader_throughput: float | None
    memory_split: dict[str, int] | None
    experiment_failures: dict[str, str]
    step_split: dict[str, float] | None
    operator_seconds: dict[str, float] | None


class ExplainAnalysis(Analysis):
    @cached_property
    def _experiments(self) -> dict[str, list[ExperimentRecord]]:
        return self.run.by_cell("experiment", ExperimentRecord)

    def _trials(self, result: CellResult) -> Trials:
        return Trials(
            result, self._experiments[result.cell.cell_id], self.plan.devices[result.cell.device].accelerator
        )

    def causes(self, case: Case) -> list[Cause]:
        if case.result.cell.devices:
            return super().causes(case)
        own = self._trials(case.result)
        tested = TestedCase(**vars(case), trials=own, baseline_trials=self._trials(case.baseline))
        found = [cause for rule in (*ANY_CELL, *(AMP_CELL if case.amp else ())) if (cause := rule(tested))]
        hints = [] if own.typical(lambda each: each.cached_throughput) else causes.suggested(case)
        found += [
            cause for cause in (*hints, *causes.evident(case)) if cause.id not in {each.id for each in found}
        ]
        # While the step waits for a loader that works ahead, no other remedy gains anything.
        alone = own.typical(lambda each: each.loader_throughput)
        if alone and case.result.throughput.value >= LOADER_SETS_THE_PACE * alone:
            return causes.ranked(found, "input-bound")
        return causes.ranked(found)

    def own_columns(self, result: CellResult) -> Breakdown | None:
        if result.cell.devices or not result.timing.by_round:
            return None
        trials, split, operators = self._trials(result), None, None
        if trials.profiles:
            split = {name: trials.share(kind) * trials.compute_seconds for kind, name in PARTS.items()}
            split["host"] = max(trials.compute_seconds - sum(split.values()), 0)
            split["waiting for input"] = trials.step_seconds - trials.compute_seconds
            operators = {name: fmean(each) for name, each in trials.operator_seconds().items()}
        return Breakdown(
            matmul_flops=trials.flops("matmul"),
            convolution_flops=trials.flops("convolution"),
            peak_flops=max(trials.flops("matmul") or 0, trials.flops("convolution") or 0) or None,
            cached_throughput=trials.typical(lambda each: each.cached_throughput),
            loader_throughput=trials.typical(lambda each: each.loader_throughput),
            memory_split=trials.memory_split,
            experiment_failures=trials.failures,
            step_split=split,
            operator_seconds=operators,
        )
