"""Reads what ran from ONNX Runtime's profile, with the weights' shapes from the graph that it optimised."""

import json
from pathlib import Path
from typing import Any

from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Execution

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DTYPES = {"float": "float32", "double": "float64", "uint8": "int8"}
INTEGER_KERNELS = (
    "DynamicQuantize",
    "Integer",
    "QLinear",
    "QGemm",
    "QAttention",
)  # whatever their input's type
NBITS_IN_INT8 = 4  # the accuracy level at which MatMulNBits quantises its input


def read_execution(profile: Path, optimised: Path, wanted_provider: str) -> Execution:
    model = graphs.read_structure(optimised)
    nodes, stated = (
        {node.name: node for node in model.graph.node if graphs.is_product(node)},
        graphs.shapes_in(model),
    )
    weights = {each.name for each in model.graph.initializer}
    operators, fallback_macs = [], 0
    for event in json.loads(profile.read_text()):
        if not (node := nodes.get(event["name"].removesuffix("_kernel_time"))) or event["cat"] != "Node":
            continue
        facts = event["args"]
        (dtype, data), *others = (next(iter(each.items())) for each in facts["input_type_shape"])
        # The profile leaves out the weights that a kernel has packed.
        packed = [stated[name] for name in node.input[1:] if name in weights and len(stated[name]) > 1]
        (output,) = facts["output_type_shape"][0].values()
        macs = graphs.macs_of(node, [data, *(packed or (shape for _, shape in others))], output)
        operators.append(graphs.operator_of(node.name, macs, _arithmetic_type(node, dtype)))
        fallback_macs += macs if facts["provider"] != wanted_provider else 0
    return Execution(operators, fallback_macs)


def _arithmetic_type(node: Any, input_type: str) -> str:
    levels = (each.i for each in node.attribute if each.name == "accuracy_level")
    if any(name in node.op_type for name in INTEGER_KERNELS) or NBITS_IN_INT8 in levels:
        return "int8"
    return DTYPES.get(input_type, input_type)
