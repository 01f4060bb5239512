import keras
import numpy as np
import tensorflow as tf

from ampbench import Task

keras.mixed_precision.set_global_policy("mixed_bfloat16")  # as many files do; the cell's policy must win


def task(model, batch_size):
    data = [(np.random.randn(batch_size, 64).astype("float32"), np.random.randint(10, size=batch_size))]
    return Task(model, data, lambda out, y: tf.nn.sparse_softmax_cross_entropy_with_logits(y, out))


def fixed_to_float32(batch_size):
    layers = [
        keras.layers.Dense(256, "relu", dtype="float32", name="body"),
        keras.layers.Dense(10, name="head"),
    ]
    return task(keras.Sequential(layers), batch_size)


def overflow(batch_size):
    loud = keras.initializers.RandomNormal(stddev=1e2)
    layers = [keras.layers.Dense(64, kernel_initializer=loud, name=name) for name in ("first", "second")]
    return task(
        keras.Sequential([*layers, keras.layers.LayerNormalization(), keras.layers.Dense(10)]), batch_size
    )
