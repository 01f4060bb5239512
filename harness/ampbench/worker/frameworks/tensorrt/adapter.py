"""Builds and runs TensorRT engines."""

from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import tensorrt
import torch

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Array
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.worker.engines.protocols import Call, Execution, Inputs
from ampbench.worker.frameworks.tensorrt import conversion, inspection

ENGINE_FILE = "model.engine"
DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "INT8": torch.int8,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}


class TensorRtAdapter(Adapter):
    title = "TensorRT"

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        if int(tensorrt.__version__.partition(".")[0]) < 11:
            raise Unsupported(f"ampbench needs TensorRT 11 or later, not {tensorrt.__version__}.")
        torch.cuda.init()
        self._logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        tensorrt.init_libnvinfer_plugins(self._logger, "")

    @staticmethod
    def describe_build() -> Facts:
        return {"version": tensorrt.__version__, "ModelOpt": metadata.version("nvidia-modelopt")}

    def identity(self) -> Facts:
        return self.describe_build() | {"card": torch.cuda.get_device_name()}

    def convert(self, graph: Path, calibration: list[Inputs], converted: Path) -> None:
        if self._setting.format == "int8":
            conversion.quantise(graph, calibration, converted)
        else:
            pure = self._setting.precision.endswith("-pure")
            conversion.halve(graph, calibration, converted, self._setting.format, pure)

    def build(self, graph: Path, folder: Path) -> None:
        builder = tensorrt.Builder(self._logger)
        network, config = builder.create_network(0), builder.create_builder_config()
        parser = tensorrt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(graph)):
            error = parser.get_error(0)
            raise TaskError(f"TensorRT cannot take the operator {error.node_operator()}: {error.desc()}")
        config.clear_flag(tensorrt.BuilderFlag.TF32)
        config.profiling_verbosity = tensorrt.ProfilingVerbosity.DETAILED  # for the inspector
        if (built := builder.build_serialized_network(network, config)) is None:
            raise TaskError("TensorRT could not build an engine. Its own messages are in the log.")
        (folder / ENGINE_FILE).write_bytes(bytes(built))

    def load(self, graph: Path, folder: Path) -> "LoadedPlan":
        return LoadedPlan(tensorrt.Runtime(self._logger), graph, folder / ENGINE_FILE)


class LoadedPlan:
    def __init__(self, runtime: Any, graph: Path, path: Path) -> None:
        self._runtime, self._graph = runtime, graph  # the runtime must outlive its engine
        self._engine = runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None or (context := self._engine.create_execution_context()) is None:
            raise TaskError("TensorRT could not load its engine. Its own messages are in the log.")
        self._context, self._stream = context, torch.cuda.Stream()  # the default stream would make it wait
        self._names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]

    def bind(self, inputs: Inputs) -> Call:
        tensors = {name: self._buffer(name, inputs) for name in self._names}
        torch.cuda.synchronize()
        outputs = [tensors[name] for name in self._names if not self._is_input(name)]
        return Call(partial(self._run, tensors), lambda: list(map(_on_host, outputs)))

    def synchronise(self) -> None:
        self._stream.synchronize()

    def execution(self, inputs: Inputs) -> Execution:
        inspector = self._engine.create_engine_inspector()
        information = inspector.get_engine_information(tensorrt.LayerInformationFormat.JSON)
        return inspection.read_execution(information, self._graph)

    def _run(self, tensors: dict[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            self._context.set_tensor_address(name, tensor.data_ptr())
        if not self._context.execute_async_v3(self._stream.cuda_stream):
            raise TaskError("TensorRT could not run its engine. Its own messages are in the log.")

    def _is_input(self, name: str) -> bool:
        return bool(self._engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT)

    def _buffer(self, name: str, inputs: Inputs) -> torch.Tensor:
        dtype = DTYPES[self._engine.get_tensor_dtype(name).name]
        shape = tuple(self._context.get_tensor_shape(name))
        if self._is_input(name):
            return torch.tensor(inputs[name]).to("cuda", dtype)
        if -1 in shape:
            raise Unsupported(
                f"The size of the output {name} depends on the data, which ampbench cannot run in TensorRT."
            )
        return torch.empty(shape, dtype=dtype, device="cuda")


def _on_host(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
