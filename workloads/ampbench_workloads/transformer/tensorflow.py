from functools import partial
from typing import Any

import keras
from keras import layers, ops

from ampbench import Task
from ampbench_workloads import transformer
from ampbench_workloads.transformer import HEAD_WIDTH, PATCH, Spec


def normal() -> Any:
    return keras.initializers.RandomNormal(stddev=transformer.INITIAL_DEVIATION)


class Block(keras.Layer):
    def __init__(self, spec: Spec, name: str) -> None:
        super().__init__(name=name)
        self.spec = spec
        self.attention = layers.MultiHeadAttention(
            spec.heads, HEAD_WIDTH, kernel_initializer=normal(), name="attention"
        )
        self.norm1 = layers.LayerNormalization(epsilon=spec.epsilon, name="norm1")
        self.norm2 = layers.LayerNormalization(epsilon=spec.epsilon, name="norm2")
        self.expand = layers.Dense(4 * spec.width, kernel_initializer=normal(), name="expand")
        self.contract = layers.Dense(spec.width, kernel_initializer=normal(), name="contract")

    def call(self, x: Any) -> Any:
        return self.spec.residuals(x, (self.norm1, self._attend), (self.norm2, self._feed_forward))

    def _attend(self, x: Any) -> Any:
        return self.attention(x, x, use_causal_mask=self.spec.kind == "gpt")

    def _feed_forward(self, x: Any) -> Any:
        return self.contract(ops.gelu(self.expand(x), approximate=self.spec.kind == "gpt"))


class Transformer(keras.Model):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.kind = spec.kind

        def table(rows: int, name: str) -> Any:
            return self.add_weight((rows, spec.width), normal(), name=name)

        if spec.kind == "vit":
            self.patches = layers.Conv2D(spec.width, PATCH, PATCH, name="patches")
            self.class_token = table(1, "class_token")
        else:
            # Without `reverse_dtype`, the tied head stays in fp32.
            tied = partial(layers.ReversibleEmbedding, reverse_dtype=self.compute_dtype)
            embedding = tied if spec.kind == "gpt" else layers.Embedding
            self.tokens = embedding(
                spec.vocabulary, spec.width, embeddings_initializer=normal(), name="tokens"
            )
        self.positions = table(spec.positions, "positions")
        self.norm = layers.LayerNormalization(epsilon=spec.epsilon, name="norm")
        self.blocks = [Block(spec, f"blocks.{index}") for index in range(spec.layers)]
        if spec.kind == "bert":
            self.segments = table(transformer.BERT_SEGMENTS, "segments")
            self.pooler = layers.Dense(spec.width, "tanh", kernel_initializer=normal(), name="pooler")
        if spec.kind != "gpt":
            self.head = layers.Dense(spec.classes, kernel_initializer=normal(), name="head")

    def call(self, inputs: Any) -> Any:
        if self.kind == "vit":
            x = self.patches(inputs)
            x = ops.reshape(x, (x.shape[0], -1, x.shape[-1]))
            x = ops.concatenate([ops.broadcast_to(self.class_token, (x.shape[0], 1, x.shape[-1])), x], axis=1)
        else:
            x = self.tokens(inputs)
        x = x + self.positions[: x.shape[1]]
        if self.kind == "bert":
            x = self.norm(x + self.segments[0])
        for block in self.blocks:
            x = block(x)
        if self.kind == "bert":
            return self.head(self.pooler(x[:, 0]))
        x = self.norm(x)
        return self.tokens(x, reverse=True) if self.kind == "gpt" else self.head(x[:, 0])


def build(batch_size: int, **shape: Any) -> Task:
    spec = Spec(**shape)
    adam = keras.optimizers.Adam(transformer.LEARNING_RATE, epsilon=transformer.ADAM_EPSILON)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    task = spec.task(Transformer(spec), batch_size, loss, adam, channels_last=True)
    task.model(next(iter(task.data))[0][:1])  # makes the weights
    return task
