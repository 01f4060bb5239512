"""A cell's latency, the size of its weights, and what it took to make its engine."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ampbench.analysis.result import Serving
from ampbench.messages.timing import GraphFile
from ampbench.store.record_types import AuditRecord, WorkerRecord

FEWEST_CALLS = {50: 10, 99: 100}  # by percentile


def serving(
    workers: list[WorkerRecord], audit: AuditRecord | None, pruned_only: AuditRecord | None
) -> Serving:
    """`pruned_only` is the audit of the baseline with its weights pruned, if this cell's are."""
    first, pruned = workers[0] if workers else WorkerRecord(), pruned_only or AuditRecord()
    calls = [seconds for worker in workers for seconds in worker.latencies]
    return Serving(
        latency_p50_ms=_milliseconds(calls, 50),
        latency_p99_ms=_milliseconds(calls, 99),
        latency_calls=len(calls) or None,
        first_token_ms=_milliseconds([seconds for worker in workers for seconds in worker.first_tokens], 50),
        weight_bytes=first.weight_bytes or (audit.arithmetic.weight_bytes if audit and calls else None),
        export_seconds=first.export_seconds,
        calibration_seconds=first.calibration_seconds,
        engine_build_seconds=first.engine_build_seconds,
        engine_cached=first.engine_cached,
        pruning_error=pruned.errors.output_error,
        pruning_agreement=pruned.predictions.agreement,
    )


def with_graph(served: Serving, graph: GraphFile, run_folder: Path) -> Serving:
    path = run_folder / Path(graph.graph_file).expanduser() if graph.graph_file else None
    is_there = path and path.is_file()
    return replace(served, graph_file=graph.graph_file, graph=graph, graph_path=path if is_there else None)


def _milliseconds(calls: list[float], percentile: int) -> float | None:
    return 1000 * float(np.percentile(calls, percentile)) if len(calls) >= FEWEST_CALLS[percentile] else None
