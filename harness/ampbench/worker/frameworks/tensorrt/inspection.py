"""Reads what a TensorRT engine runs from its inspector, which names the ONNX nodes in each fused layer."""

import json
import re
from pathlib import Path
from typing import Any

from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Execution

# By a word in the inspector's description of a tensor, the widest first.
DTYPES = {
    "float32": ("float", "fp32"),
    "float16": ("half", "fp16"),
    "bfloat16": ("bfloat16", "bf16"),
    "int8": ("int8",),
}
MOST_UNSEEN = 0.1  # of the arithmetic. Some may have been folded away


def read_execution(information: str, graph: Path) -> Execution:
    types: dict[str, list[str]] = {}
    for layer in json.loads(information)["Layers"]:
        if (dtype := _operand_type(layer)) and layer.get("LayerType") not in ("Reformat", "NoOp"):
            for name in re.findall(r"\[ONNX Layer: (.*?)\](?=\W*(?:\[ONNX|$))", layer.get("Metadata", "")):
                types.setdefault(name, []).append(dtype)
    work = graphs.stated_macs(graph)
    # A node may be spread over a layer that converts its input and one that multiplies.
    operators = [
        graphs.operator_of(node.name, macs, max(types[node.name], key=list(DTYPES).index))
        for node, macs in work
        if node.name in types
    ]
    if sum(operator.macs for operator in operators) < (1 - MOST_UNSEEN) * sum(macs for _, macs in work):
        raise ValueError("TensorRT's inspector does not say which of its layers do the model's arithmetic")
    return Execution(operators)


def _operand_type(layer: Any) -> str | None:
    """Gives the type of its first input that holds numbers. Before version 11 the key was Format/Datatype."""
    for tensor in layer.get("Inputs", ()):
        described = " ".join(str(value) for key, value in tensor.items() if key.lower().endswith("datatype"))
        for dtype, words in DTYPES.items():
            if set(words) & set(described.lower().split()):
                return dtype
    return None
