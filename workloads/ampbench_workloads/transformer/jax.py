from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from ampbench import Task
from ampbench_workloads import transformer
from ampbench_workloads.transformer import PATCH, Spec

NORMAL = nn.initializers.normal(transformer.INITIAL_DEVIATION)
Dense = partial(nn.Dense, kernel_init=NORMAL)


class Block(nn.Module):
    spec: Spec

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        spec, gpt = self.spec, self.spec.kind == "gpt"

        def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
            mask = jnp.tri(x.shape[1], dtype=bool) if gpt else None
            weights = nn.dot_product_attention_weights(query, key, mask=mask, force_fp32_for_softmax=True)
            # Flax leaves the weights in fp32, which would promote every layer after them.
            return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(value.dtype), value)

        def feed_forward(x: jax.Array) -> jax.Array:
            expanded = Dense(4 * spec.width, name="expand")(x)
            return Dense(spec.width, name="contract")(nn.gelu(expanded, approximate=gpt))

        attention = nn.MultiHeadDotProductAttention(
            spec.heads, kernel_init=NORMAL, attention_fn=attend, name="attention"
        )
        norm1, norm2 = (nn.LayerNorm(spec.epsilon, name=name) for name in ("norm1", "norm2"))
        return spec.residuals(x, (norm1, attention), (norm2, feed_forward))


class Transformer(nn.Module):
    spec: Spec

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        spec = self.spec

        def table(rows: int, name: str) -> jax.Array:
            return self.param(name, NORMAL, (rows, spec.width))

        if spec.kind == "vit":
            x = nn.Conv(spec.width, (PATCH, PATCH), PATCH, "VALID", name="patches")(inputs)
            class_token = jnp.broadcast_to(table(1, "class_token"), (len(x), 1, spec.width))
            x = jnp.concatenate([class_token, x.reshape(len(x), -1, spec.width)], axis=1)
        else:
            tokens = nn.Embed(spec.vocabulary, spec.width, embedding_init=NORMAL, name="tokens")
            x = tokens(inputs)
        x = x + table(spec.positions, "positions")[: x.shape[1]]
        norm = nn.LayerNorm(spec.epsilon, name="norm")
        if spec.kind == "bert":
            x = norm(x + table(transformer.BERT_SEGMENTS, "segments")[0])
        for index in range(spec.layers):
            x = Block(spec, name=f"blocks.{index}")(x)
        if spec.kind == "gpt":
            return tokens.attend(norm(x))
        pooled = jnp.tanh(Dense(spec.width, name="pooler")(x[:, 0])) if spec.kind == "bert" else norm(x)[:, 0]
        return Dense(spec.classes, name="head")(pooled)


def build(batch_size: int, **shape: Any) -> Task:
    spec = Spec(**shape)
    adam = optax.adam(transformer.LEARNING_RATE, eps=transformer.ADAM_EPSILON)
    loss = optax.softmax_cross_entropy_with_integer_labels
    return spec.task(Transformer(spec), batch_size, loss, adam, channels_last=True)
