"""ONNX Runtime's sessions, with inputs and outputs bound to the device."""

import json
import os
import platform
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.tuning import PLAIN, QUANTISER
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Call, Execution, Inputs, Int8Writer
from ampbench.worker.frameworks.onnxruntime import conversion, layers

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DTYPES = {"float": "float32", "double": "float64", "uint8": "int8"}
# These multiply in int8, whatever their input's type.
INTEGER_KERNEL = re.compile("DynamicQuantize|Integer|QLinear|QGemm|QAttention")
NBITS_IN_INT8 = 4  # the accuracy level at which MatMulNBits quantises its input
ERRORS_ONLY = 3
WEIGHTS_FILE_OPTION = "session.optimized_model_external_initializers_file_name"
LACKS_A_KERNEL = "NOT_IMPLEMENTED"


class OnnxRuntimeAdapter(Adapter):
    title = "ONNX Runtime"

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        if setting.device_kind == "cuda":
            if CUDA not in onnxruntime.get_available_providers():
                raise Unsupported(
                    "This ONNX Runtime was built without CUDA. Install onnxruntime-gpu, or pass --device cpu."
                )
            onnxruntime.preload_dlls()

    @staticmethod
    def describe_build() -> Facts:
        providers = (name.removesuffix("ExecutionProvider") for name in onnxruntime.get_available_providers())
        return {
            "version": onnxruntime.__version__,
            "ONNX": onnx.__version__,
            "providers": ", ".join(providers),
        }

    def settings(self) -> Facts:
        return {"threads": str(_threads())}

    def identity(self) -> Facts:
        return self.describe_build() | {"reduced range": str(self._is_reduced)}

    def convert(self, graph: Path, calibration: list[Inputs], converted: Path) -> None:
        if self._setting.format == "int8":
            with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
                settings, kept = self._setting.options.get(QUANTISER, PLAIN), self._setting.keep_fp32
                self.quantiser(graph, calibration, Path(folder)).write(settings, kept, converted)
        else:
            conversion.halve(graph, converted, pure=self._setting.precision.endswith("-pure"))

    def quantiser(self, graph: Path, calibration: list[Inputs], folder: Path) -> Int8Writer:
        from ampbench.worker.frameworks.onnxruntime.quantiser import (
            Quantiser,
        )  # no timed worker needs it

        return Quantiser(graph, calibration, self._is_reduced, folder)

    @property
    def _is_reduced(self) -> bool:
        """An x86 CPU without VNNI adds its products in 16 bits, which weights of 8 bits would overflow."""
        on_x86 = self._setting.device_kind == "cpu" and platform.machine() == "x86_64"
        return on_x86 and "vnni" not in Path("/proc/cpuinfo").read_text()

    def build(self, graph: Path, folder: Path) -> None:
        """A session cannot be stored, so this only shows that one can be made, and how long that takes."""
        self.load(graph, folder)

    def load(self, graph: Path, folder: Path) -> "LoadedSession":
        return LoadedSession(graph, self._setting.device_kind)


class LoadedSession:
    def __init__(self, graph: Path, device: str) -> None:
        self._graph, self._device = graph, device
        self._session = self._open(onnxruntime.SessionOptions())

    def bind(self, inputs: Inputs) -> Call:
        binding = self._session.io_binding()
        for name, array in self._taken(inputs).items():
            on_device = onnxruntime.OrtValue.ortvalue_from_numpy(array, self._device, 0)
            binding.bind_ortvalue_input(name, on_device)
        for output in self._session.get_outputs():
            binding.bind_output(output.name, self._device, 0)
        return Call(partial(self._session.run_with_iobinding, binding), binding.copy_outputs_to_cpu)

    def synchronise(self) -> None:
        """A run returns only when the device is done."""

    def execution(self, inputs: Inputs) -> Execution:
        with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            options.optimized_model_filepath = optimised = f"{folder}/optimized.onnx"
            options.add_session_config_entry(WEIGHTS_FILE_OPTION, "weights")
            session = self._open(options)
            session.run(None, self._taken(inputs))
            wanted = CUDA if self._device == "cuda" else CPU
            return read_execution(Path(session.end_profiling()), Path(optimised), wanted, self._graph)

    def _taken(self, inputs: Inputs) -> Inputs:
        return {taken.name: inputs[taken.name] for taken in self._session.get_inputs()}

    def _open(self, options: Any) -> Any:
        options.intra_op_num_threads, options.log_severity_level = _threads(), ERRORS_ONLY
        # Or its threads spin for some 50 ms after a run, and take the cores from the next cell's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [(CUDA, {"use_tf32": 0}), CPU] if self._device == "cuda" else [CPU]
        try:
            session = onnxruntime.InferenceSession(self._graph, options, providers)
        except Exception as error:
            if LACKS_A_KERNEL not in str(error):
                raise
            cause = str(error).rpartition(" : ")[2]
            raise Unsupported(f"ONNX Runtime lacks a kernel for this graph: {cause}") from None
        if self._device == "cuda" and CUDA not in session.get_providers():
            raise TaskError("ONNX Runtime could not start its CUDA provider, and would have run on the CPU.")
        session.disable_fallback()
        return session


def _threads() -> int:
    """Left to itself, it would ignore a container's or a job's share of the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit():
        return int(asked)
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    siblings = (Path(topology.format(number)) for number in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in siblings})


def read_execution(profile: Path, optimised: Path, wanted_provider: str, given: Path) -> Execution:
    """Reads what ran from the profile, and the weights' shapes from the graph that was optimised."""
    model = graphs.read_structure(optimised)
    nodes = {node.name: node for node in model.graph.node if graphs.is_product(node)}
    weights = {weight.name: list(weight.dims) for weight in model.graph.initializer}
    operators, fallback_macs, layer_of = [], 0, layers.layers_by_tensor(graphs.read_structure(given))
    for event in json.loads(profile.read_text()):
        if not (node := nodes.get(event["name"].removesuffix("_kernel_time"))) or event["cat"] != "Node":
            continue
        facts = event["args"]
        (dtype, data), *others = (next(iter(taken.items())) for taken in facts["input_type_shape"])
        # The profile leaves out the weights that a kernel has packed.
        packed = [weights[name] for name in node.input[1:] if len(weights.get(name, ())) > 1]
        (output,) = facts["output_type_shape"][0].values()
        macs = graphs.macs_of(node, [data, *(packed or (shape for _, shape in others))], output)
        tensor = node.name.partition("_nchwc")[
            0
        ]  # a convolution in a blocked layout is named after its result
        name = f"{layer_of[tensor]}/" if tensor != node.name and tensor in layer_of else node.name
        operators.append(graphs.operator_of(name, macs, _arithmetic_type(node, dtype)))
        fallback_macs += macs if facts["provider"] != wanted_provider else 0
    return Execution(operators, fallback_macs)


def _arithmetic_type(node: Any, input_type: str) -> str:
    levels = (attribute.i for attribute in node.attribute if attribute.name == "accuracy_level")
    if INTEGER_KERNEL.search(node.op_type) or NBITS_IN_INT8 in levels:
        return "int8"
    return DTYPES.get(input_type, input_type)
