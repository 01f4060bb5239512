"""Stands in for TensorRT on the simulated card, whose memory is the host's. ONNX Runtime does the arithmetic.

Its names and arguments are those of TensorRT 11.4's bindings.
"""

import ctypes
import json
from enum import Enum
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

__version__ = "11.4.0"
BuilderFlag, ProfilingVerbosity = Enum("BuilderFlag", "TF32"), Enum("ProfilingVerbosity", "DETAILED")
TensorIOMode, LayerInformationFormat = Enum("TensorIOMode", "INPUT OUTPUT"), Enum("Format", "JSON")
DataType = Enum("DataType", "FLOAT")
TYPE_NAMES = {onnx.TensorProto.FLOAT: "Float", onnx.TensorProto.FLOAT16: "Half"}


class Logger:
    WARNING = 2

    def __init__(self, severity): ...


def init_libnvinfer_plugins(logger, namespace): ...


class Builder:
    def __init__(self, logger): ...

    def create_network(self, flags=0):
        return SimpleNamespace(num_layers=0)  # among which ModelOpt looks for plugins

    def create_builder_config(self):
        flags = {BuilderFlag.TF32}
        return SimpleNamespace(flags=flags, clear_flag=flags.discard)

    def build_serialized_network(self, network, config):
        assert not config.flags
        network.model.doc_string = str(getattr(config, "profiling_verbosity", None))
        return memoryview(network.model.SerializeToString())


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network.model = onnx.load(model)
        return True


class Runtime:
    def __init__(self, logger): ...

    def deserialize_cuda_engine(self, serialized):
        return Engine(serialized)


class Engine:
    """Its own execution context and inspector, too."""

    def __init__(self, serialized):
        self._model = onnx.shape_inference.infer_shapes(onnx.load_from_string(serialized))
        self._session, self._addresses = onnxruntime.InferenceSession(serialized), {}
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._shapes = {
            each.name: each.shape for each in (*self._session.get_inputs(), *self._session.get_outputs())
        }
        self.num_io_tensors = len(self._shapes)

    def create_execution_context(self):
        return self

    create_engine_inspector = create_execution_context

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return DataType.FLOAT

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = np.ctypeslib.as_array(
            ctypes.cast(memory, ctypes.POINTER(ctypes.c_float)), self._shapes[name]
        )

    def execute_async_v3(self, stream_handle):
        outputs = [name for name in self._shapes if name not in self._inputs]
        found = self._session.run(outputs, {name: self._addresses[name] for name in self._inputs})
        for name, array in zip(outputs, found, strict=True):
            self._addresses[name][...] = array
        return True

    def get_engine_information(self, format):
        assert self._model.doc_string == str(ProfilingVerbosity.DETAILED)
        graph = self._model.graph
        types = {
            each.name: TYPE_NAMES.get(each.type.tensor_type.elem_type)
            for each in (*graph.input, *graph.value_info)
        }
        types |= {node.output[0]: "Int8" for node in graph.node if node.op_type == "DequantizeLinear"}
        layers = [
            {"Inputs": [{"Datatype": types.get(node.input[0])}], "Metadata": f"[ONNX Layer: {node.name}]"}
            for node in graph.node
            if node.input
        ]
        return json.dumps({"Layers": layers})
