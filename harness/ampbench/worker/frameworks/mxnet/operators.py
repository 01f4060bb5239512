"""Reads matmuls and convolutions from the symbol that Gluon hybridises, with AMP's casts in it."""

import json
import math
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

from ampbench.protocols.auditable import Geometry, Operator, Tensor
from ampbench.protocols.recipe import WHOLE_MODEL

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


def _infer(model: Any, inputs: list[Any]) -> tuple[list[Any], dict[tuple[int, int], tuple[Shape, Any]]]:
    """Gives the graph's nodes, and each tensor's shape and dtype by its node and its position there."""
    names = [f"input{index}" for index in range(len(inputs))]
    outputs = model(*map(mx.sym.var, names))
    symbol = mx.sym.Group(list(outputs)) if isinstance(outputs, (list, tuple)) else outputs
    internals = symbol.get_internals()
    arrays = dict(zip(names, inputs, strict=True)) | dict(model.collect_params().items())
    arrays = {name: arrays[name] for name in internals.list_arguments()}
    known = {name: array.shape for name, array in arrays.items() if all(array.shape)}
    shapes = internals.infer_shape(**known)[1]
    dtypes = internals.infer_type(**{name: array.dtype for name, array in arrays.items()})[1]
    graph = json.loads(internals.tojson(remove_amp_cast=False))
    tensors = zip(graph["heads"], shapes, dtypes, strict=True)
    return graph["nodes"], {(head[0], head[1]): (shape, np.dtype(dtype)) for head, shape, dtype in tensors}


def operator_outputs(model: Any, inputs: list[Any]) -> list[Tensor]:
    nodes, tensors = _infer(model, inputs)
    made = (tensor for (node, _), tensor in tensors.items() if nodes[node]["op"] != "null")
    return [Tensor(shape, dtype.itemsize) for shape, dtype in made]


def _geometry(node: dict[str, Any], weight: Shape, macs: int) -> Geometry | None:
    if node["op"] in ("FullyConnected", "Convolution") and node["attrs"].get("num_group", "1") == "1":
        return Geometry.of(macs, weight[1], weight[0], weight[2:])
    return None


def operators_of(model: Any, inputs: list[Any], layers: dict[str, Any]) -> list[Operator]:
    """Nothing is executed, so this reads an AMP graph even where its operators cannot run."""
    nodes, tensors = _infer(model, inputs)
    # A node's name starts with the prefix of the block that made it.
    prefixes = sorted(((block.prefix, name) for name, block in layers.items() if block.prefix), reverse=True)
    operators = []
    for number, node in enumerate(nodes):
        if formula := FORMULAS.get(node["op"]):
            shapes, dtypes = zip(*(tensors[entry[0], entry[1]] for entry in node["inputs"][:2]), strict=True)
            macs = int(formula(list(shapes), tensors[number, 0][0], node.get("attrs", {})))
            widest = max(dtypes, key=lambda dtype: dtype.itemsize)
            layer = next((name for prefix, name in prefixes if node["name"].startswith(prefix)), WHOLE_MODEL)
            geometry = _geometry(node, tuple(map(int, shapes[-1])), macs)
            operators.append(Operator(layer, macs, dtype_name(widest), geometry))
    return operators
