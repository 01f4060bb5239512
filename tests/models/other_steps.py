"""The user's own step, accumulation and clipping, outside PyTorch."""

import numpy as np

from ampbench import Task


def records(batch_size):
    inputs = np.random.randn(10, batch_size, 16).astype("float32")
    return [{"x": x, "y": x[:, :4].copy()} for x in inputs]


def squared_error(model, batch):
    return (model(batch["x"]) - batch["y"]) ** 2


def build(batch_size, framework):
    if framework == "tensorflow":
        import keras

        model = keras.Sequential([keras.Input([16]), keras.layers.Dense(4)])
        return Task(model, records(batch_size), step=squared_error, clip_grad_norm=5.0, accumulate=2)
    if framework == "mxnet":
        from mxnet import gluon

        return Task(gluon.nn.Dense(4), records(batch_size), step=squared_error)
    import optax
    from flax import linen

    optimizer = optax.MultiSteps(optax.adam(0.1), 12)
    return Task(
        linen.Dense(4), records(batch_size), step=squared_error, optimizer=optimizer, clip_grad_norm=5.0
    )
