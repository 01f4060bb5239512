"""Runs in TensorFlow's interpreter, with the CPU split into two devices."""

import json
from unittest import mock

import tensorflow as tf

from ampbench.protocols.framework import Setting
from ampbench.worker.failure import describe_failure
from ampbench.worker.frameworks.tensorflow.adapter import TensorFlowAdapter

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
copy = TensorFlowAdapter(Setting("cpu", None, "infer", "fp32", "fp32", 0)).copier(1, None, 1024)
identity, sources = tf.identity, []


def noting_copies(tensor):
    result = identity(tensor)
    if result.device != tensor.device:
        sources.append(tensor)
    return result


with mock.patch.object(tf, "identity", noting_copies):
    for _ in range(3):
        copy()
messages = (
    "Failed copying input tensor from CPU:0 to GPU:0 in order to run _EagerConst: "
    "Dst tensor is not initialized.",
    "libdevice not found",
)
failures = [
    describe_failure(tf.errors.InternalError(None, None, each), TensorFlowAdapter) for each in messages
]
print(json.dumps({"sources": len(set(map(id, sources))), "statuses": [each.status for each in failures]}))
