"""A loaded Keras model: ampbench's steps against `train_on_batch` on one made under the policy."""

import json
import runpy
import sys

import keras
import numpy as np

from ampbench import Task
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.tensorflow.adapter import TensorFlowAdapter

example = runpy.run_path(sys.argv[1], run_name="__main__")
found = {}
for precision in ("fp32", "bf16"):
    adapter = TensorFlowAdapter(Setting("cpu", None, "train", precision, precision, seed=0))
    task = example["build"](8)
    before = task.model.get_weights()
    twin = keras.Sequential([keras.Input([64]), keras.layers.Dense(256, "gelu"), keras.layers.Dense(10)])
    twin.set_weights(before)
    twin.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    twin.optimizer.build(twin.trainable_weights)
    twin.optimizer.set_weights([each.numpy() for each in task.model.optimizer.variables])
    stepper = adapter.stepper(task)
    for _ in range(3):
        stepper.step()
        twin.train_on_batch(*task.data[0])
    ours = task.model.get_weights()
    found[precision] = {
        "gap": max(float(np.abs(a - b).max()) for a, b in zip(ours, twin.get_weights(), strict=True)),
        "moved": max(float(np.abs(a - b).max()) for a, b in zip(ours, before, strict=True)),
        "compute": task.model.layers[0].compute_dtype,
    }


def lopsided(y_true, y_pred):
    return keras.ops.mean(y_pred) + 100 * keras.ops.mean(y_true)


zero = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, kernel_initializer="zeros")])
stepper = adapter.stepper(Task(zero, [(np.ones((4, 2), "float32"), np.ones((4, 1), "float32"))], lopsided))
stepper.step()
print(json.dumps(found | {"lopsided": stepper.check().loss}))
