"""Writes a graph in int8. What calibration found is kept, so that `tune` can try dozens of choices."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer

from ampbench.protocols.auditable import Array
from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Inputs
from ampbench.worker.frameworks.onnxruntime import channels, layers
from ampbench.worker.frameworks.onnxruntime.int8_settings import FOR_CONVOLUTIONS, FOR_MATMULS, Settings
from ampbench.worker.frameworks.onnxruntime.layers import PRODUCTS

# In a convolutional network these must be in int8 too, or every convolution would convert its input and
# output.
BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool")
FIRST_OPSET_BY_CHANNEL = 13


class Quantiser:
    def __init__(self, graph: Path, calibration: list[Inputs], is_reduced: bool, folder: Path) -> None:
        """It works in the folder. If the range `is_reduced`, weights get 7 bits."""
        self._batches, self._folder = graphs.inputs_taken(graph, calibration), folder
        self._is_reduced, self._path = is_reduced, folder / "prepared.onnx"
        self._is_large = graphs.is_large(graphs.read_structure(graph))
        quantization.quant_pre_process(
            graph, self._path, skip_symbolic_shape=True, save_as_external_data=self._is_large
        )
        model = onnx.load(self._path)
        if any(entry.version < FIRST_OPSET_BY_CHANNEL for entry in model.opset_import if not entry.domain):
            model = onnx.version_converter.convert_version(model, FIRST_OPSET_BY_CHANNEL)
        layers.name_every_node(model)
        self._layer_of, self._path = layers.layers_by_node(model), folder / "named.onnx"
        graphs.save(model, self._path)
        work = graphs.stated_macs(self._path)
        convolving = sum(macs for node, macs in work if node.op_type == "Conv")
        is_convolutional = 2 * convolving > sum(macs for _, macs in work)
        self._kinds = [*PRODUCTS, *BETWEEN_CONVOLUTIONS] if is_convolutional else list(PRODUCTS)
        self._settings = FOR_CONVOLUTIONS if is_convolutional else FOR_MATMULS
        self._macs = Counter(dict.fromkeys(self._layer_of.values(), 0))
        weights = {weight.name for weight in model.graph.initializer}
        for node, macs in work:
            if node.op_type in PRODUCTS and node.input[1] in weights:
                self._macs[self._layer_of[node.name]] += macs
        self._ranges: dict[tuple[bool, bool], Any] = {}

    def settings(self) -> list[str]:
        return list(self._settings)

    def macs_by_layer(self) -> dict[str, int]:
        return dict(self._macs)

    def write(self, settings: str, kept: Collection[str], path: Path) -> None:
        chosen, model = self._settings[settings], onnx.load(self._path)
        in_fp32 = [node for node, layer in self._layer_of.items() if layers.is_within(layer, kept)]
        seen = self._channels if chosen.balanced or chosen.corrected else {}
        seen = channels.balance(model, seen) if chosen.balanced else seen
        ranges = None if chosen.dynamic else self._calibrated(model, chosen)
        if chosen.corrected:
            rounded = self._layer_of.keys() - in_fp32
            channels.correct_biases(model, seen, rounded, levels=64 if self._is_reduced else 127)
        model = self._quantised(model, chosen, ranges, in_fp32)
        layers.shield(model, set(in_fp32))
        self._saved(model, path)

    def _quantised(self, model: Any, chosen: Settings, ranges: Any, in_fp32: list[str]) -> Any:
        # A session may run a MatMul whose result is unrounded in fp32, and widen its weights at every call.
        unrounded = ["Gemm"] if chosen.float_results else []
        shared = {
            "model": self._with_shapes(model),
            "per_channel": True,
            "reduce_range": self._is_reduced,
            "weight_qType": quantization.QuantType.QInt8,
            "activation_qType": quantization.QuantType.QUInt8,
            "tensors_range": ranges,
            "nodes_to_quantize": [],
            "nodes_to_exclude": in_fp32,
            "extra_options": {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": unrounded},
        }
        if not chosen.dynamic:
            quantiser = quantization.QDQQuantizer(**shared, op_types_to_quantize=self._kinds)
        else:  # it turns each Gemm into a MatMul, and renames it
            shared["nodes_to_exclude"] = [*in_fp32, *(f"{name}_MatMul" for name in in_fp32)]
            mode = quantization.quant_utils.QuantizationMode.IntegerOps
            quantiser = ONNXQuantizer(**shared, mode=mode, static=False, op_types_to_quantize=["MatMul"])
        quantiser.quantize_model()
        quantiser.model.topological_sort()
        return quantiser.model.model

    def _with_shapes(self, model: Any) -> Any:
        """The quantiser passes over a tensor whose type the graph does not state."""
        path = self._saved(model, self._folder / "unrounded.onnx")
        model = quantization.quant_utils.load_model_with_shape_infer(path)
        weights = {weight.name for weight in model.graph.initializer}
        for value in [value for value in model.graph.value_info if value.name in weights]:
            model.graph.value_info.remove(value)  # it may transpose a weight, and leave this as it was
        return model

    def _calibrated(self, model: Any, chosen: Settings) -> Any:
        if (key := (chosen.balanced, chosen.clipped)) not in self._ranges:
            calibrator = quantization.create_calibrator(
                self._saved(model, self._folder / "unrounded.onnx"),
                self._kinds,
                augmented_model_path=str(self._folder / "calibrating.onnx"),
                use_external_data_format=self._is_large,
                extra_options={"moving_average": chosen.clipped},
            )
            calibrator.collect_data(_Reader(self._batches))
            self._ranges[key] = calibrator.compute_data()
        return copy.deepcopy(self._ranges[key])  # the quantiser narrows those before a ReLU

    @cached_property
    def _channels(self) -> dict[str, channels.Channels]:
        def run(probe: Any, names: list[str]) -> Iterator[list[Array]]:
            path = self._saved(probe, self._folder / "probe.onnx")
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            return (session.run(names, inputs) for inputs in self._batches)

        return channels.measure(onnx.load(self._path), run)

    @staticmethod
    def _saved(model: Any, path: Path) -> Path:
        for file in graphs.files_of(path):  # weights would be appended to an earlier graph's
            file.unlink()
        graphs.save(
            copy.deepcopy(model) if graphs.is_large(model) else model, path
        )  # which empties a large one
        return path


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[Inputs]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Inputs | None:
        return next(self._batches, None)
