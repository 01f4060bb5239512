"""Runs in TensorFlow's interpreter: the CPU's bf16 graph rewrite changes only the optimised graph."""

import json

import tensorflow as tf

from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.tensorflow.adapter import TensorFlowAdapter
from ampbench_workloads.cnn.tensorflow import build

adapter = TensorFlowAdapter(Setting("cpu", None, "infer", "fp32", "fp32", seed=0))
found = []
for rewrite in (False, True):
    tf.config.optimizer.set_experimental_options({"auto_mixed_precision_onednn_bfloat16": rewrite})
    subject = adapter.auditable(build(2, image_size=8, width=8, classes=8), "infer")
    found.append({each.layer: each.dtype for each in subject.trace(subject.next_batch()).operators})
print(json.dumps(found))
