"""MXNet's single operators and its profiler."""

import json
import tempfile
from collections.abc import Callable
from typing import Any

import mxnet as mx

from ampbench.protocols.auditable import Array
from ampbench.protocols.operator_tools import Kind, OperatorTime, OperatorTools, kind_by_name
from ampbench.protocols.task import Stepper
from ampbench.worker.frameworks.mxnet.stepper import to_numpy

KINDS: dict[Kind, str] = {
    "cast": "amp_(multi)?cast|Cast$",
    "convolution": "(Con|Decon)volution",
    "matmul": "FullyConnected|dot$|gemm|matmul|RNN",
}
BOOKKEEPING = ("DeleteVariable", "DeleteOperator", "WaitForVar", "CachedOp", "_backward_CachedOp")


class MXNetOperatorTools(OperatorTools):
    def __init__(self, context: Any, dtype: str | None) -> None:
        self._context = context
        self._dtype = mx.contrib.amp.amp.bfloat16 if dtype == "bfloat16" else dtype or "float32"

    def operation(self, left: Array, right: Array) -> Callable[[], Array]:
        weight = right.T if left.ndim == 2 else right
        first, second = (
            mx.nd.amp_cast(mx.nd.array(array, self._context), dtype=self._dtype) for array in (left, weight)
        )
        if left.ndim == 2:
            return lambda: mx.nd.FullyConnected(first, second, num_hidden=len(weight), no_bias=True)
        return lambda: mx.nd.Convolution(
            first, second, kernel=weight.shape[2:], num_filter=len(weight), no_bias=True
        )

    def wait(self, result: Array) -> None:
        mx.nd.waitall()

    def to_host(self, result: Array) -> Array:
        return to_numpy(result)

    def profile(self, stepper: Stepper, run: Callable[[], object]) -> list[OperatorTime]:
        with tempfile.TemporaryDirectory() as folder:
            # MXNet deletes whatever has this name, so it must never be the null device.
            trace = f"{folder}/trace.json"
            mx.profiler.set_config(
                profile_memory=False, profile_api=False, aggregate_stats=True, filename=trace
            )
            mx.profiler.set_state("run")
            try:
                run()
            finally:
                mx.profiler.set_state("stop")
        operators = json.loads(mx.profiler.dumps(reset=True, format="json"))["Time"]["operator"]
        return [
            OperatorTime(name, kind_by_name(name, KINDS), times["Total"] / 1000, times["Count"])
            for name, times in operators.items()
            if name not in BOOKKEEPING
        ]
