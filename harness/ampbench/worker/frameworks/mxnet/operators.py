"""Reads matmuls and convolutions from the symbol that Gluon hybridises, with AMP's casts in it."""

import json
import math
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

from ampbench.protocols.auditable import Geometry, Operator, Tensor, Trace

Shape = tuple[int, ...]


def dtype_name(dtype: Any) -> str:
    return "bfloat16" if np.dtype(dtype).kind == "V" else str(np.dtype(dtype).name)


def _against_weight(inputs: list[Shape], output: Shape, attributes: dict[str, str]) -> int:
    return math.prod(output) * math.prod(inputs[1][1:])


def _dot(inputs: list[Shape], output: Shape, attributes: dict[str, str]) -> int:
    transposed = attributes.get("transpose_a") in ("True", "1")
    return math.prod(output) * inputs[0][-2 if transposed else -1]


FORMULAS: dict[str, Callable[[list[Shape], Shape, dict[str, str]], int]] = {
    "Convolution": _against_weight,
    "FullyConnected": _against_weight,
    "Deconvolution": lambda inputs, *_: math.prod(inputs[0]) * math.prod(inputs[1][1:]),
    "RNN": lambda inputs, *_: math.prod(inputs[0][:2]) * math.prod(inputs[1]),
    **dict.fromkeys(("dot", "batch_dot", "_linalg_gemm", "_linalg_gemm2"), _dot),
    # The first operand holds queries, keys and values: (length, batch, 3 * width).
    **dict.fromkeys(
        ("_contrib_interleaved_matmul_selfatt_qk", "_contrib_interleaved_matmul_selfatt_valatt"),
        lambda inputs, *_: math.prod(inputs[0]) // 3 * inputs[0][0],
    ),
}


def _infer(model: Any, inputs: list[Any]) -> tuple[Any, list[Shape], list[Any]]:
    """The graph with every tensor as a head, and their shapes and dtypes."""
    names = [f"input{index}" for index in range(len(inputs))]
    outputs = model(*map(mx.sym.var, names))
    symbol = mx.sym.Group(list(outputs)) if isinstance(outputs, (list, tuple)) else outputs
    internals = symbol.get_internals()
    arrays = dict(zip(names, inputs, strict=True)) | dict(model.collect_params().items())
    arrays = {name: arrays[name] for name in internals.list_arguments()}
    shapes = internals.infer_shape(
        **{name: array.shape for name, array in arrays.items() if all(array.shape)}
    )[1]
    dtypes = internals.infer_type(**{name: array.dtype for name, array in arrays.items()})[1]

    return json.loads(internals.tojson(remove_amp_cast=False)), shapes, dtypes


def operator_outputs(model: Any, inputs: list[Any]) -> list[Tensor]:
    graph, shapes, dtypes = _infer(model, inputs)
    tensors = {
        (node, output): Tensor(shape, np.dtype(dtype).itemsize)
        for (node, output, *_), shape, dtype in zip(graph["heads"], shapes, dtypes, strict=True)
    }
    return [tensor for (node, _), tensor in tensors.items() if graph["nodes"][node]["op"] != "null"]


def _geometry(node: dict[str, Any], weight: Shape, macs: int) -> Geometry | None:
    if node["op"] in ("FullyConnected", "Convolution") and node["attrs"].get("num_group", "1") == "1":
        return Geometry.of(macs, weight[1], weight[0], weight[2:])
    return None


def trace_block(model: Any, inputs: list[Any], layers: dict[str, Any]) -> Trace:
    """Nothing is executed, so this reads an AMP graph even where its operators cannot run."""
    graph, shapes, dtypes = _infer(model, inputs)
    entries = {(node, output): index for index, (node, output, *_) in enumerate(graph["heads"])}
    # A node's name starts with the prefix of the block that made it.
    prefixes = sorted(((block.prefix, name) for name, block in layers.items() if block.prefix), reverse=True)
    operators = []
    for number, node in enumerate(graph["nodes"]):
        if formula := FORMULAS.get(node["op"]):
            operands = [entries[source, output] for source, output, *_ in node["inputs"][:2]]
            macs = formula(
                [shapes[index] for index in operands], shapes[entries[number, 0]], node.get("attrs", {})
            )
            widest = max((dtypes[index] for index in operands), key=lambda dtype: np.dtype(dtype).itemsize)
            layer = next((name for prefix, name in prefixes if node["name"].startswith(prefix)), "(model)")
            geometry = _geometry(node, tuple(map(int, shapes[operands[-1]])), int(macs))
            operators.append(Operator(layer, int(macs), dtype_name(widest), geometry))
    return Trace(operators)
