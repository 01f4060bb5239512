"""TensorFlow's single operators and its profiler."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from ampbench.protocols.auditable import Array
from ampbench.protocols.operator_tools import Kind, OperatorTime, OperatorTools, kind_by_name
from ampbench.protocols.task import Stepper

DTYPES = {"fp16": tf.float16, "bf16": tf.bfloat16}
KINDS: dict[Kind, str] = {"cast": "^Cast$", "convolution": "Conv", "matmul": "MatMul|Einsum|CudnnRNN"}
# They hold other operators, whose time would count twice.
CONTAINERS = re.compile("(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall|_?Xla.*")


class TensorFlowOperatorTools(OperatorTools):
    def __init__(self, device: str, number_format: str) -> None:
        self._device, self._dtype = device, DTYPES.get(number_format, tf.float32)

    def operation(self, left: Array, right: Array) -> Callable[[], Array]:
        if left.ndim == 4:
            left, right = left.transpose(0, 2, 3, 1), right.transpose(2, 3, 1, 0)
        with tf.device(self._device):
            first, second = (tf.cast(tf.identity(array), self._dtype) for array in (left, right))
        if left.ndim == 2:
            return lambda: tf.matmul(first, second)
        return lambda: tf.nn.conv2d(first, second, strides=1, padding="VALID")

    def wait(self, result: Array) -> None:
        tf.test.experimental.sync_devices()

    def to_host(self, result: Array) -> Array:
        array = np.array(tf.cast(result, tf.float32))
        return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array

    def profile(self, stepper: Stepper, run: Callable[[], object]) -> list[OperatorTime]:
        space = xplane_pb2.XSpace()
        with tempfile.TemporaryDirectory() as folder:
            with tf.profiler.experimental.Profile(folder):
                run()
            space.ParseFromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
        on_cpu = self._device == "CPU:0"
        prefix = "/host:CPU" if on_cpu else "/device:"
        planes = (plane for plane in space.planes if plane.name.startswith(prefix))
        return [operator for plane in planes for operator in _operators(plane, on_cpu)]


def _operators(plane: Any, on_cpu: bool) -> Iterator[OperatorTime]:
    for line in plane.lines:
        if not on_cpu and not line.name.startswith("Stream"):
            continue  # derived from the streams' kernels
        for event in line.events:
            # "node:Type" is an event's own name on a CPU, and a kernel's tf_op on a card.
            label = plane.event_metadata[event.metadata_id].name if on_cpu else _tf_op(plane, event)
            match = re.fullmatch(r"[^:\s]+:(\w+)", label)
            if (match or not on_cpu) and not CONTAINERS.fullmatch(name := match[1] if match else "kernel"):
                name = re.sub("^_(Mkl)?(Native)?(Fused)?", "", name)
                yield OperatorTime(name, kind_by_name(name, KINDS), event.duration_ps / 1e12)


def _tf_op(plane: Any, event: Any) -> str:
    for stat in event.stats:
        if plane.stat_metadata[stat.metadata_id].name == "tf_op":
            return str(stat.str_value or plane.stat_metadata[stat.ref_value].name)
    return ""
