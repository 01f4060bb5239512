"""The JAX version, which only a worker imports. Its model is a plain function with its parameters."""

import jax
import jax.numpy as jnp

from ampbench import Task


def reconstruct(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ params["encoder"]) @ params["decoder"]


def build(batch_size: int, features: int) -> Task:
    keys, initialise = jax.random.split(jax.random.key(0), 3), jax.nn.initializers.lecun_normal()
    params = {
        "encoder": initialise(keys[0], (features, features // 4)),
        "decoder": initialise(keys[1], (features // 4, features)),
    }
    x = jax.random.normal(keys[2], (batch_size, features))
    return Task((reconstruct, params), [(x, x)], lambda outputs, targets: (outputs - targets) ** 2)
