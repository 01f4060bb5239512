"""A user's ONNX file as a target: its shapes are fixed, and it is given inputs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Array, Batch
from ampbench.protocols.workload import ShapeValue
from ampbench.worker.audit.distance import rounded
from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Inputs

Types = dict[str, Any]  # each input's tensor type, by its name
DATA_KEY = "inputs"  # of --shape: an .npz file with an array for each input
RANDOM_BATCHES, MOST_BATCHES = 4, 1024
INTEGER_OPERATOR = re.compile("(Q|Deq)uantizeLinear|QLinear|Integer|QGemm|DynamicQuantize|MatMulNBits")
PURE = {onnx.TensorProto.FLOAT16: "fp16-pure", onnx.TensorProto.BFLOAT16: "bf16-pure"}
RANDOM_NOTE = (
    f"The inputs are random, so the accuracy says little. Give real ones with --shape {DATA_KEY}=FILE.npz."
)


def read(path: Path, with_weights: bool = True) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=with_weights)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise TaskError(f"{path.name} cannot be read as an ONNX model: {error}") from None
    if not model.graph.node:
        raise TaskError(f"{path.name} holds no ONNX graph.")
    return model


def came_as(model: Any) -> str:
    if any(INTEGER_OPERATOR.search(node.op_type) for node in model.graph.node):
        return "int8"
    largest = max(model.graph.initializer, key=lambda weight: np.prod(weight.dims), default=None)
    return PURE.get(largest.data_type, "fp32") if largest else "fp32"


def with_fixed_shapes(model: Any, batch_size: int, shape: dict[str, ShapeValue]) -> list[Batch]:
    """Changes the graph, and gives its batches. An open first dimension is the batch."""
    weights = {weight.name for weight in model.graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in weights}
    given = _read_arrays(Path(str(shape[DATA_KEY])).expanduser(), inputs) if DATA_KEY in shape else {}
    named = {dim.dim_param for tensor in inputs.values() for dim in tensor.shape.dim}
    if unknown := sorted(shape.keys() - named - {DATA_KEY}):
        choices = ", ".join([*sorted(filter(None, named)), DATA_KEY])
        raise TaskError(f"The graph has no dimension {unknown[0]}. --shape takes: {choices}.")
    for name, tensor in inputs.items():
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.dim_value <= 0:
                usual = batch_size if not axis else given[name].shape[axis] if given else None
                if not isinstance(size := shape.get(dim.dim_param, usual), int):
                    how = f"{dim.dim_param}=N or --shape " if dim.dim_param.isidentifier() else ""
                    raise TaskError(
                        f"Axis {axis} of the input {name} has no size. Give it with --shape "
                        f"{how}{DATA_KEY}=FILE.npz."
                    )
                dim.dim_value = size
    del model.graph.value_info[:]
    feeds = _cut(given, inputs) if given else [_random(model, inputs, seed) for seed in range(RANDOM_BATCHES)]
    first = next(iter(feeds[0].values())).shape or (1,)
    return [Batch((), feed, None, first[0], first[1:], np.size(feed.get("input_ids", ()))) for feed in feeds]


def with_rounded_weights(model: Any, bits: int) -> Any:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for weight in copy.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            values = rounded(numpy_helper.to_array(weight), bits)
            weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    return copy


def _form(tensor: Any) -> tuple[list[int], Any]:
    return [dim.dim_value for dim in tensor.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)


def _read_arrays(path: Path, inputs: Types) -> Inputs:
    try:
        arrays = dict(np.load(path))
    except (OSError, ValueError, TypeError) as error:
        raise TaskError(f"{path} cannot be read as an .npz file: {error}") from None
    for name, tensor in inputs.items():
        axes = len(tensor.shape.dim)
        if name not in arrays or arrays[name].ndim != axes:
            raise TaskError(f"{path.name} needs an array {name} with {axes} axes, the first for samples.")
    return {name: arrays[name] for name in inputs}


def _cut(arrays: Inputs, inputs: Types) -> list[Inputs]:
    parts: dict[str, Array] = {}
    for name, tensor in inputs.items():
        (size, *rest), dtype = _form(tensor)
        if list((array := arrays[name]).shape[1:]) != rest or len(array) < size:
            raise TaskError(
                f"The array {name} has the shape {array.shape}, and the graph takes {(size, *rest)}."
            )
        parts[name] = array[: len(array) // size * size].astype(dtype).reshape(-1, size, *rest)[:MOST_BATCHES]
    return [dict(zip(parts, batch, strict=True)) for batch in zip(*parts.values(), strict=False)]


def _random(model: Any, inputs: Types, seed: int) -> Inputs:
    """Integers that index a table stay within it. Masks are all ones."""
    random, shapes, found = np.random.default_rng(seed), graphs.shapes_in(model), {}
    lookups = (node.input for node in model.graph.node if node.op_type == "Gather")
    rows = {indices: shapes.get(table, [2])[0] for table, indices in lookups}
    for name, tensor in inputs.items():
        shape, dtype = _form(tensor)
        if "mask" in name:
            found[name] = np.ones(shape, dtype)
        elif dtype.kind in "iub":
            limit = 256 if dtype == np.uint8 else rows.get(name, 2)
            found[name] = random.integers(limit, size=shape).astype(dtype)
        else:
            found[name] = random.standard_normal(shape).astype(dtype)
    return found
