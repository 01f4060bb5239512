"""Converts a graph to fp16 or int8, with ONNX Runtime's own tools."""

import platform
import tempfile
from pathlib import Path

import onnx

from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Inputs

# These stay in fp32, as they do under autocast.
KEPT_IN_FP32 = [
    *("Softmax", "LogSoftmax", "LayerNormalization"),
    *("ReduceSum", "ReduceMean", "ReduceL2"),
    *("Pow", "Exp", "Log"),
]
PRODUCTS = ["Conv", "MatMul", "Gemm"]
# In a convolutional network these must be in int8 too, or every convolution would convert its input and
# output.
BETWEEN_CONVOLUTIONS = ["Add", "Relu", "Clip", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"]


def halve(graph: Path, converted: Path, pure: bool) -> None:
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    kept = DEFAULT_OP_BLOCK_LIST if pure else [*DEFAULT_OP_BLOCK_LIST, *KEPT_IN_FP32]
    model = convert_float_to_float16(onnx.load(graph), keep_io_types=True, op_block_list=kept)
    OnnxModel.graph_topological_sort(model.graph)  # its casts were added at the end
    graphs.save(model, converted)


def quantise(graph: Path, calibration: list[Inputs], converted: Path, device: str) -> None:
    from onnxruntime import quantization

    batches = iter(graphs.inputs_taken(graph, calibration))

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Inputs | None:
            return next(batches, None)

    work = graphs.stated_macs(graph)
    convolving = sum(macs for node, macs in work if node.op_type == "Conv")
    is_convolutional = 2 * convolving > sum(macs for _, macs in work)
    is_large = graphs.is_large(graphs.read_structure(graph))
    with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
        prepared = Path(folder, "prepared.onnx")
        quantization.quant_pre_process(
            graph, prepared, skip_symbolic_shape=True, save_as_external_data=is_large
        )
        quantization.quantize_static(
            prepared,
            converted,
            Reader(),
            op_types_to_quantize=[*PRODUCTS, *BETWEEN_CONVOLUTIONS] if is_convolutional else PRODUCTS,
            per_channel=True,
            reduce_range=needs_reduced_range(device),
            activation_type=quantization.QuantType.QUInt8,
            use_external_data_format=is_large,
            # The mean of the batches' extremes clips rare outliers, which a transformer cannot do without.
            extra_options={"MatMulConstBOnly": True, "CalibMovingAverage": is_convolutional},
        )


def needs_reduced_range(device: str) -> bool:
    """An x86 CPU without VNNI adds its products in 16 bits, which weights of 8 bits would overflow."""
    on_x86 = device == "cpu" and platform.machine() == "x86_64"
    return on_x86 and "vnni" not in Path("/proc/cpuinfo").read_text()
