"""Your own Flax model: ampbench run examples/jax_model.py:build"""

import jax
import numpy as np
import optax
from flax import nnx

from ampbench import Task


class Classifier(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(64, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(width, 10, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(self.dropout(nnx.gelu(self.norm(self.hidden(x)))))


def build(batch_size: int, width: int = 256) -> Task:
    data = [
        (np.random.randn(batch_size, 64).astype("float32"), np.random.randint(10, size=batch_size))
        for _ in range(4)
    ]
    loss = optax.softmax_cross_entropy_with_integer_labels
    return Task(model=Classifier(width, nnx.Rngs(0)), data=data, loss=loss, optimizer=optax.adam(1e-3))
