"""Exports a model to ONNX, with one input and one output for each tensor, at the first batch's shapes."""

import ast
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.worker.data.nesting import arrays_in, map_arrays
from ampbench.worker.diagnosis.frames import line_of_error

OPSET = 20  # the newest that ONNX Runtime has all its GPU kernels for


class Flattened(nn.Module):
    def __init__(self, model: nn.Module, example: Batch) -> None:
        super().__init__()
        self.model, self._inputs = model, example[:2]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        args, kwargs = map_arrays(lambda _: next(remaining), self._inputs)
        return tuple(arrays_in(self.model(*args, **kwargs)))


def export_onnx(model: nn.Module, example: Batch, input_names: list[str], path: Path) -> None:
    from ampbench.worker.engines import graphs  # which needs the onnx package

    # The exporter would merge inputs that are one tensor.
    tensors = tuple(tensor.clone() for tensor in arrays_in(example[:2]))
    flat = Flattened(model, example).eval()
    try:
        with torch.no_grad():
            program = torch.onnx.export(
                flat, tensors, input_names=input_names, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise TaskError(f"The model could not be exported to ONNX. {_cause(error)}") from error
    assert program
    for number, node in enumerate(program.model.graph):
        node.name = f"{_layer_of(node)}/{node.op_type}_{number}"
        node.metadata_props.clear()  # its stack trace has this run's paths, which would defeat the cache
    program.save(path, external_data=True)
    graphs.join_files(path)


def _layer_of(node: Any) -> str:
    """A convolution with a batch norm folded into it has the norm's scope, and its own weight."""
    if node.op_type == "Conv" and (
        weight := re.fullmatch(r"(?:model\.){1,2}(.+)\.weight", node.inputs[1].name)
    ):
        return weight[1]
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return re.sub(r"^(model\.?){1,2}", "", scopes[-2]) if len(scopes) > 1 else ""


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if operator := re.search(r"No ONNX function found for <?(?:OpOverload\(op=')?([\w.:]+)", str(error)):
        return f"ONNX has no form of the operator {operator[1]}. Write it with other operators."
    file, line = line_of_error(error, users_first=True)
    place = f" It happened on line {line} of {Path(file).name}." if file else ""
    if "data-dependent" in str(error):
        return (
            f"The model branches on a tensor's value, through the operator aten.item.{place} Use torch.where "
            "or torch.cond."
        )
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300].rstrip('.')}.{place}"
