"""Reads ONNX graphs: their weights, and the arithmetic of their nodes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from ampbench.protocols.auditable import Operator
from ampbench.protocols.recipe import WHOLE_MODEL

Shape = Sequence[int]
LARGEST_SINGLE_FILE = 2**30  # protobuf stops at 2 GiB
PRODUCTS = (
    "Conv",
    "MatMul",
    "Gemm",
    "Attention",
    "LSTM",
    "GRU",
    "RNN",
    "Einsum",
)  # or a fused form's name has one


def read_structure(path: Path) -> Any:
    """Without weights that are in another file."""
    return onnx.load(path, load_external_data=False)


def save(model: Any, path: Path) -> None:
    is_large = weight_bytes(model) > LARGEST_SINGLE_FILE
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")


def weight_bytes(model: Any) -> int:
    weights = model.graph.initializer
    return sum(
        math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in weights
    )


def shapes_in(model: Any) -> dict[str, Shape]:
    """Of every tensor whose shape the graph states in full."""
    graph, shapes = model.graph, dict[str, Shape]()
    for value in (*graph.input, *graph.value_info, *graph.output):
        if all(dims := [each.dim_value for each in value.type.tensor_type.shape.dim]) and dims:
            shapes[value.name] = dims
    return shapes | {each.name: list(each.dims) for each in graph.initializer}


def is_product(node: Any) -> bool:
    return any(name in node.op_type for name in PRODUCTS)


def stated_macs(path: Path) -> list[tuple[Any, int]]:
    """Each product's node, with its multiply-accumulates by the graph's own shapes."""
    model = onnx.shape_inference.infer_shapes(read_structure(path), data_prop=True)
    shapes = shapes_in(model)
    return [
        (node, macs_of(node, [shapes[name] for name in node.input if name in shapes], shapes[node.output[0]]))
        for node in filter(is_product, model.graph.node)
        if node.input[0] in shapes and node.output[0] in shapes
    ]


def macs_of(node: Any, inputs: list[Shape], output: Shape) -> int:
    """`inputs` are the shapes that are known, with the data's first."""
    kind, data = node.op_type, inputs[0]
    weights = [each for each in inputs[1:] if len(each) > 1]
    if "Conv" in kind:
        return (
            math.prod(data if "Transpose" in kind else output) * math.prod(weights[0][1:]) if weights else 0
        )
    if "MatMul" in kind or "Gemm" in kind:
        is_transposed = any(each.name == "transA" and each.i for each in node.attribute)
        return math.prod(output) * data[-2 if is_transposed else -1]
    if "Attention" in kind and weights and len(weights[0]) == 2:  # with its projections
        return math.prod(data) * weights[0][1] + 2 * math.prod(output) * data[-2]
    if "Attention" in kind:
        return 2 * math.prod(output) * (weights[0] if weights else data)[-2]
    if kind == "Einsum":
        terms = (
            next(each.s for each in node.attribute).decode().replace(" ", "").partition("->")[0].split(",")
        )
        sizes = {
            letter: size
            for term, shape in zip(terms, inputs, strict=False)
            for letter, size in zip(term, shape, strict=False)
        }
        return math.prod(sizes.values()) if len(terms) > 1 else 0
    return math.prod(data[:-1]) * sum(math.prod(each) for each in weights[:2])  # a recurrent layer


def operator_of(node_name: str, macs: int, dtype: str) -> Operator:
    """Nodes that ampbench exported are named LAYER/OPERATOR."""
    layer = node_name.rpartition("/")[0] if "/" in node_name else node_name
    return Operator(layer.removeprefix("fused ").strip("/") or WHOLE_MODEL, macs, dtype)
