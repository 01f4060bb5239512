"""What a run's own evidence rules out, so that no advice offers it."""

from collections.abc import Collection, Iterator

from ampbench.analysis.result import CellResult
from ampbench.plan.cell import Plan
from ampbench.protocols.recipe import PRECISIONS

LARGER_BATCH, COMPILING = "double-batch", "compile"
LEAST_GAIN = 1.03


def ruled_out(results: Collection[CellResult], plan: Plan) -> dict[str, frozenset[str]]:
    """Gives, by cell, the formats that cannot run or were wrong, and the settings that were no faster."""
    alike: dict[tuple[object, ...], list[CellResult]] = {}
    for result in results:
        if result.outcome.status != "unsupported":
            alike.setdefault(_work(result), []).append(result)
    return {
        result.cell.cell_id: frozenset(
            [*_formats(result, plan), *_settings(result, alike.get(_work(result), []))]
        )
        for result in results
    }


def _formats(result: CellResult, plan: Plan) -> Iterator[str]:
    yield from (trial.remedy.format for trial in result.trials if trial.remedy.format and not trial.worked)
    yield from filter(plan.devices[result.cell.device].cannot_run, PRECISIONS)


def _settings(result: CellResult, alike: list[CellResult]) -> Iterator[str]:
    cell = result.cell
    tried = {
        LARGER_BATCH: [
            other
            for other in alike
            if other.cell.batch_size > cell.batch_size and other.cell.options == cell.options
        ],
        COMPILING: [
            other
            for other in alike
            if other.cell.options.get("compile", "off") != "off" and other.cell.batch_size == cell.batch_size
        ],
    }
    for setting, measured in tried.items():
        is_better = (
            other.throughput and other.throughput.value > LEAST_GAIN * result.throughput.value
            for other in measured
        )
        if measured and result.throughput and not any(is_better):
            yield setting


def _work(result: CellResult) -> tuple[object, ...]:
    cell = result.cell
    return cell.workload, cell.environment, cell.device, cell.mode, cell.label, str(cell.shape), cell.ranks
