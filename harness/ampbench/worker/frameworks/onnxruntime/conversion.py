"""Converts a graph to fp16, with ONNX Runtime's own tools."""

from pathlib import Path

import onnx

from ampbench.worker.engines import graphs

# These stay in fp32, as they do under autocast.
KEPT_IN_FP32 = [
    *("Softmax", "LogSoftmax", "LayerNormalization"),
    *("ReduceSum", "ReduceMean", "ReduceL2"),
    *("Pow", "Exp", "Log"),
]


def halve(graph: Path, converted: Path, pure: bool) -> None:
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    kept = DEFAULT_OP_BLOCK_LIST if pure else [*DEFAULT_OP_BLOCK_LIST, *KEPT_IN_FP32]
    model = convert_float_to_float16(onnx.load(graph), keep_io_types=True, op_block_list=kept)
    OnnxModel.graph_topological_sort(model.graph)  # its casts were added at the end
    graphs.save(model, converted)
