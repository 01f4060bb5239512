"""Fetches every tensor of a graph, and shows them to a FaultTracker in the graph's order."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ampbench.messages.faults import BACKWARD, FORWARD, Place
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.diagnosis.frames import innermost
from ampbench.worker.diagnosis.tracker import FaultTracker, summarised
from ampbench.worker.frameworks.tensorflow.operators import forward_name, is_backward

# The same in fp32, for the operators that most often leave fp16's range.
EXACT: dict[str, Callable[..., Any]] = {
    "Cast": lambda x: x,
    "Square": np.square,
    "Exp": np.exp,
    "Mul": np.multiply,
    "AddV2": np.add,
    "Sub": np.subtract,
    "RealDiv": np.divide,
    "Pow": np.power,
    "Rsqrt": lambda x: x**-0.5,
    "Log": np.log,
    "Reciprocal": np.reciprocal,
}


def watch_graph(build: Callable[[], object], owners: Mapping[str, str], tracker: FaultTracker) -> None:
    """`build` makes the operations, and fills `owners` with the layer of each."""
    operations: list[Any] = []

    def every_tensor() -> dict[str, Any]:
        build()
        operations[:] = tf.compat.v1.get_default_graph().get_operations()
        tensors = (tensor for operation in operations for tensor in operation.outputs)
        return {tensor.name: tf.cast(tensor, tf.float32) for tensor in tensors if tensor.dtype.is_floating}

    values = {name: np.asarray(tensor) for name, tensor in tf.function(every_tensor)().items()}
    by_name = {operation.name: operation for operation in operations}
    for operation in operations:
        inputs = [tensor.name for tensor in operation.inputs]
        exact = None
        if operation.type in EXACT and all(name in values for name in inputs):
            with np.errstate(all="ignore"):
                exact = np.asarray(EXACT[operation.type](*(values[name] for name in inputs)))
        results = [
            summarised(tensor.name, own, own if exact is None and tensor.dtype.size > 2 else exact)
            for tensor in operation.outputs
            if (own := values.get(tensor.name)) is not None and own.size
        ]
        source = by_name.get(forward_name(operation.name, by_name), operation)
        phase = BACKWARD if is_backward(operation) else FORWARD
        tracker.see(phase, partial(_place, source, owners), inputs, results)


def _place(operation: Any, owners: Mapping[str, str]) -> Place:
    frames = ((frame.filename, frame.lineno) for frame in reversed(list(operation.traceback or ())))
    layer = owners.get(forward_name(operation.name, owners), WHOLE_MODEL)
    return Place(layer, operation.type, *innermost(frames))
