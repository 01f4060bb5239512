"""Faults in Keras and JAX models. A `# fault` marks its line."""

import numpy as np

from ampbench import Task


def batches(batch_size, scale):
    inputs = scale * np.random.randn(2, batch_size, 16).astype("float32")
    return [(x, np.random.randint(4, size=batch_size)) for x in inputs]


def unit(x, total, rsqrt):
    return x * rsqrt(total(x * x, -1, keepdims=True))  # fault unit


def in_keras(batch_size, scale):
    import keras

    class Unit(keras.layers.Layer):
        def call(self, x):
            return unit(x, keras.ops.sum, keras.ops.rsqrt)

    layers = [keras.layers.Dense(8, name="stem"), Unit(name="unit"), keras.layers.Dense(4, name="head")]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return Task(keras.Sequential(layers), batches(batch_size, scale), loss)


def in_jax(batch_size, scale):
    import jax
    import optax
    from flax import linen

    class Unit(linen.Module):
        def __call__(self, x):
            return unit(x, jax.numpy.sum, jax.lax.rsqrt)

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(4)(Unit(name="unit")(linen.Dense(8)(x)))

    return Task(Net(), batches(batch_size, scale), optax.softmax_cross_entropy_with_integer_labels)
