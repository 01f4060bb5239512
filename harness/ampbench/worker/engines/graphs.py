"""Reads ONNX graphs: their weights, and the arithmetic of their nodes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from ampbench.messages.timing import GraphFile, GraphTensor
from ampbench.protocols.auditable import Operator, einsum_macs
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.engines.protocols import Inputs

Shape = Sequence[int]
LARGEST_SINGLE_FILE = 2 * 10**9  # protobuf stops at 2 GiB
# A fused operator has one of these in its name.
PRODUCTS = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU", "RNN", "Einsum")


def read_structure(path: Path) -> Any:
    """Weights that are in another file are left out."""
    return onnx.load(path, load_external_data=False)


def save(model: Any, path: Path) -> None:
    onnx.save(model, path, save_as_external_data=is_large(model), location=f"{path.name}.data")


def join_files(path: Path) -> None:
    """Moves the weights into the graph's own file, if they fit."""
    if len(files := files_of(path)) > 1 and not is_large(read_structure(path)):
        onnx.save(onnx.load(path), path)
        for file in files - {path}:
            file.unlink()


def files_of(path: Path) -> set[Path]:
    return set(path.parent.glob(f"{path.name}*"))


def describe(path: Path) -> tuple[GraphFile, int]:
    """Also gives the size of its weights."""
    model, files = read_structure(path), files_of(path)
    weights = {weight.name for weight in model.graph.initializer}
    described = GraphFile(
        graph_file=str(path),
        graph_bytes=sum(file.stat().st_size for file in files),
        graph_inputs=[_tensor(value) for value in model.graph.input if value.name not in weights],
        graph_outputs=[_tensor(value) for value in model.graph.output if value.type.tensor_type.elem_type],
        has_weights_file=len(files) > 1,
    )
    return described, weight_bytes(model)


def _tensor(value: Any) -> GraphTensor:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return GraphTensor(value.name, tuple(dim.dim_value for dim in tensor.shape.dim), dtype.name)


def is_large(model: Any) -> bool:
    return weight_bytes(model) > LARGEST_SINGLE_FILE


def weight_bytes(model: Any) -> int:
    weights, dtype_of = model.graph.initializer, onnx.helper.tensor_dtype_to_np_dtype
    return sum(math.prod(weight.dims) * dtype_of(weight.data_type).itemsize for weight in weights)


def inputs_taken(graph: Path, batches: list[Inputs]) -> list[Inputs]:
    """An exporter drops the inputs that a model does not use."""
    names = {value.name for value in read_structure(graph).graph.input}
    return [{name: array for name, array in inputs.items() if name in names} for inputs in batches]


def shapes_in(model: Any) -> dict[str, Shape]:
    """Gives every shape that the graph states in full."""
    graph, shapes = model.graph, dict[str, Shape]()
    for value in (*graph.input, *graph.value_info, *graph.output):
        if all(dims := [dim.dim_value for dim in value.type.tensor_type.shape.dim]) and dims:
            shapes[value.name] = dims
    return shapes | {weight.name: list(weight.dims) for weight in graph.initializer}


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
    weights = [shape for shape in inputs[1:] if len(shape) > 1]
    if "Conv" in kind:
        positions = math.prod(data if "Transpose" in kind else output)
        return positions * math.prod(weights[0][1:]) if weights else 0
    if "MatMul" in kind or "Gemm" in kind:
        is_transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
        return math.prod(output) * data[-2 if is_transposed else -1]
    if "Attention" in kind and weights and len(weights[0]) == 2:  # with its projections
        return math.prod(data) * weights[0][1] + 2 * math.prod(output) * data[-2]
    if "Attention" in kind:
        return 2 * math.prod(output) * (weights[0] if weights else data)[-2]
    if kind == "Einsum":
        return einsum_macs(node.attribute[0].s.decode(), inputs)
    return math.prod(data[:-1]) * sum(map(math.prod, weights[:2]))  # a recurrent layer


def operator_of(node_name: str, macs: int, dtype: str) -> Operator:
    """Nodes that ampbench exported are named LAYER/OPERATOR_NUMBER. An engine's fusions add to that."""
    node_name = re.sub(r"(/[A-Za-z]+_\d+)\w*/.*", r"\1", node_name)
    layer = node_name.rpartition("/")[0] if "/" in node_name else node_name
    return Operator(layer.removeprefix("fused ").strip("/") or WHOLE_MODEL, macs, dtype)
