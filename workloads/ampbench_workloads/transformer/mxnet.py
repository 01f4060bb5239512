"""Runs as (length, batch, width), which MXNet's fused attention operators take."""

import math
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock, loss, nn

from ampbench import Task
from ampbench_workloads import transformer
from ampbench_workloads.transformer import PATCH, Spec

MASKED = -1e4  # fits fp16, and its exponential is 0 in fp32


def dense(inputs: int, outputs: int, activation: str | None = None) -> Any:
    return nn.Dense(outputs, activation, flatten=False, in_units=inputs)


def layer_norm(spec: Spec) -> Any:
    return nn.LayerNorm(epsilon=spec.epsilon, in_channels=spec.width)


class Attention(HybridBlock):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.qkv = dense(spec.width, 3 * spec.width)
        self.out = dense(spec.width, spec.width)
        if spec.kind == "gpt":
            future = np.triu(np.full((1, spec.length, spec.length), MASKED, np.float32), 1)
            self.mask = self.params.get_constant("mask", future)

    def hybrid_forward(self, ops: Any, x: Any, mask: Any = None) -> Any:
        qkv = self.qkv(x)
        scores = ops.contrib.interleaved_matmul_selfatt_qk(qkv, heads=self.heads)
        weights = ops.softmax(scores if mask is None else ops.broadcast_add(scores, mask))
        return self.out(ops.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=self.heads))


class Block(HybridBlock):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.attention = Attention(spec)
        self.norm1, self.norm2 = layer_norm(spec), layer_norm(spec)
        self.expand = dense(spec.width, 4 * spec.width)
        self.contract = dense(4 * spec.width, spec.width)

    def hybrid_forward(self, ops: Any, x: Any) -> Any:
        feed_forward = partial(self._feed_forward, ops)
        return self.spec.residuals(x, (self.norm1, self.attention), (self.norm2, feed_forward))

    def _feed_forward(self, ops: Any, x: Any) -> Any:
        x = self.expand(x)
        if self.spec.kind != "gpt":
            return self.contract(ops.LeakyReLU(x, act_type="gelu"))
        # MXNet has only the exact GELU, and GPT-2 uses this approximation.
        return self.contract(0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


class Transformer(HybridBlock):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

        def table(rows: int, name: str) -> Any:
            return self.params.get(f"{name}_weight", shape=(rows, spec.width))

        if spec.kind == "vit":
            self.patches = nn.Conv2D(spec.width, PATCH, PATCH, in_channels=3)
            self.class_token = table(1, "class_token")
        else:
            self.tokens = table(spec.vocabulary, "tokens")
        self.positions = table(spec.positions, "positions")
        self.norm = layer_norm(spec)
        self.blocks = nn.HybridSequential()
        self.blocks.add(*(Block(spec) for _ in range(spec.layers)))
        if spec.kind == "bert":
            self.segments = table(transformer.BERT_SEGMENTS, "segments")
            self.pooler = dense(spec.width, spec.width, "tanh")
        if spec.kind != "gpt":
            self.head = dense(spec.width, spec.classes)

    def hybrid_forward(self, ops: Any, inputs: Any, **tables: Any) -> Any:
        spec = self.spec

        def rows(array: Any, count: int) -> Any:
            return ops.slice_axis(array, axis=0, begin=0, end=count)

        if spec.kind == "vit":
            x = self.patches(inputs).reshape((0, 0, -1)).transpose((2, 0, 1))
            class_token = ops.broadcast_add(ops.zeros_like(rows(x, 1)), tables["class_token"].expand_dims(1))
            x = ops.concat(class_token, x, dim=0)
        else:
            x = ops.Embedding(inputs.transpose(), tables["tokens"], spec.vocabulary, spec.width)
        x = ops.broadcast_add(x, rows(tables["positions"], spec.tokens).expand_dims(1))
        if spec.kind == "bert":
            x = self.blocks(self.norm(ops.broadcast_add(x, rows(tables["segments"], 1).expand_dims(1))))
            return self.head(self.pooler(rows(x, 1).squeeze(axis=0)))
        x = self.norm(self.blocks(x))
        if spec.kind == "vit":
            return self.head(rows(x, 1).squeeze(axis=0))
        x = x.swapaxes(0, 1)
        return ops.FullyConnected(
            x, tables["tokens"], no_bias=True, num_hidden=spec.vocabulary, flatten=False
        )


def build(batch_size: int, **shape: Any) -> Task:
    spec = Spec(**shape)
    model = Transformer(spec)
    model.initialize(mx.init.Normal(transformer.INITIAL_DEVIATION))
    adam = mx.optimizer.Adam(transformer.LEARNING_RATE, epsilon=transformer.ADAM_EPSILON)
    return spec.task(model, batch_size, loss.SoftmaxCrossEntropyLoss(), adam)
