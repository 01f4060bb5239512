import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from ampbench import Task


def task(model, batch_size):
    data = [(np.random.randn(batch_size, 64).astype("float32"), np.random.randint(10, size=batch_size))]
    return Task(model, data, optax.softmax_cross_entropy_with_integer_labels)


class Promoted(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(16, name="first")(x) + jnp.full(16, 0.1, jnp.float32)
        return nn.Dense(10, name="head")(nn.relu(nn.Dense(512, name="wide")(x)))


def promoted_by_one_bias(batch_size):
    return task(Promoted(), batch_size)


class Overflowing(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        for name in ("first", "second"):
            x = nn.Dense(64, kernel_init=nn.initializers.normal(1e2), name=name)(x)
        return nn.Dense(10)(nn.Dropout(0.5, deterministic=not train)(nn.LayerNorm()(x)))


def overflow(batch_size):
    return task(Overflowing(), batch_size)
