"""Reads a graph's operators: their sizes and types for the count, and their tensors for a FaultTracker."""

import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from ampbench.messages.faults import BACKWARD, FORWARD, Place
from ampbench.protocols.auditable import Geometry, Operator, Trace, einsum_macs
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.diagnosis.frames import innermost
from ampbench.worker.diagnosis.tracker import FaultTracker, summarised

HEAVY = re.compile("MatMul|Conv[23]D|DepthwiseConv|Einsum|CudnnRNN")
GRADIENTS = "gradient_tape/"
FUSED_DEPTH = 3  # a fused operator takes the name of its bias or activation
LOOP_NOTE = "A loop of unknown length is counted once."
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


def is_backward(operation: Any) -> bool:
    return bool(operation.name.startswith(GRADIENTS))


def forward_name(name: str, known: Container[str]) -> str:
    """A gradient's operations are named after the forward one, or at least after its layer."""
    if not name.startswith(GRADIENTS):
        return name
    stem = re.sub(r"Grad(?=(_\d+)?$)", "", name.removeprefix(GRADIENTS))
    while stem and stem not in known:
        stem = stem.rpartition("/")[0]
    return stem or name


def trace_function(function: Any, run: Callable[[], object], owners: dict[str, str]) -> Trace:
    """`owners` gives the layer that made each operation of the concrete `function`."""
    context.enable_run_metadata()
    try:
        run()
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    executed = {
        node.name: tf.as_dtype(node.attr["T"].type).name
        for optimised in graphs
        for graph in optimised.partition_graphs
        for node in graph.node
        if HEAVY.search(node.op) and "T" in node.attr
    }
    notes: set[str] = set()
    operators = []
    for outer in function.graph.get_operations():
        for prefix, operation, repeats in _expand(outer, "", 1, notes):
            if macs := _macs(operation):
                dtype = _executed_dtype(operation, prefix, executed) or operation.get_attr("T").name
                layer = owners.get(forward_name(outer.name, owners), WHOLE_MODEL)
                geometry = _geometry(operation, macs)
                operators.append(Operator(layer, macs * repeats, dtype, geometry, is_backward(outer)))
    return Trace(operators, tuple(notes))


def _expand(operation: Any, prefix: str, repeats: int, notes: set[str]) -> Iterator[tuple[str, Any, int]]:
    """The operation itself, or those in the function or loop that it calls."""
    if operation.type.endswith("PartitionedCall"):
        attribute = "f"
    elif operation.type.endswith("While"):
        attribute = "body"
        limit = tf.get_static_value(operation.inputs[1])
        if limit is None or limit < 0:
            notes.add(LOOP_NOTE)
        else:
            repeats *= int(limit)
    else:
        yield prefix, operation, repeats
        return
    body = operation.graph._get_function(operation.get_attr(attribute).name).graph
    for inner in body.get_operations():
        yield from _expand(inner, f"{prefix}{operation.name}/", repeats, notes)


def _executed_dtype(operation: Any, prefix: str, executed: dict[str, str]) -> str | None:
    for _ in range(FUSED_DEPTH + 1):
        if dtype := executed.get(prefix + operation.name):
            return dtype
        consumers = operation.outputs[0].consumers() if operation.outputs else []
        if not consumers or HEAVY.search(consumers[0].type):
            return None
        operation = consumers[0]
    return None


def _macs(operation: Any) -> int:
    kind = operation.type
    if not HEAVY.search(kind) or len(operation.inputs) < 2:
        return 0
    inputs = [tensor.shape for tensor in operation.inputs]
    output = operation.outputs[0].shape
    if kind == "Einsum":
        shapes = [[_size([size]) for size in shape] for shape in inputs]
        return einsum_macs(operation.get_attr("equation").decode(), shapes)
    if "MatMul" in kind:
        transposed = operation.get_attr("transpose_a" if kind == "MatMul" else "adj_x")
        return _size([*output, inputs[0][-2 if transposed else -1]])
    if kind.startswith("CudnnRNN"):
        return _size([*inputs[0][:2], *inputs[3]])
    if kind == "DepthwiseConv2dNative":
        return _size([*output, *inputs[1][:2]])
    if "Backprop" in kind and ("Depthwise" in kind or "Filter" in kind):
        kernel = output if "Filter" in kind else inputs[1]
        return _size([*inputs[2], *kernel[: 2 if "Depthwise" in kind else -1]])
    # A transposed convolution is written as the gradient of an ordinary one.
    return _size([*(inputs[2] if "BackpropInput" in kind else output), *inputs[1][:-1]])


def _geometry(operation: Any, macs: int) -> Geometry | None:
    if is_backward(operation):
        return None
    weight, outputs = tuple(operation.inputs[1].shape), operation.outputs[0].shape[-1]
    if "MatMul" in operation.type and len(weight) == 2:
        return Geometry.of(macs, math.prod(weight) // outputs, outputs)
    if operation.type == "Conv2D" and weight[2] in operation.inputs[0].shape[1::2]:  # not grouped
        return Geometry.of(macs, weight[2], weight[3], weight[:2])
    return None


def _size(dimensions: list[int | None]) -> int:
    if None in dimensions:
        raise ValueError("an operator's shape is not known until it runs")
    return math.prod(size or 0 for size in dimensions)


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
