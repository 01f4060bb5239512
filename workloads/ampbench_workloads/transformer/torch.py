from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ampbench import Task
from ampbench_workloads import transformer
from ampbench_workloads.transformer import HEAD_WIDTH, PATCH, Spec


class Attention(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.causal = spec.kind == "gpt"
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.out = nn.Linear(spec.width, spec.width)

    def forward(self, x: Tensor) -> Any:
        query, key, value = self.qkv(x).unflatten(-1, (-1, 3, HEAD_WIDTH)).permute(3, 0, 2, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return self.out(attended.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.attention = Attention(spec)
        self.norm1, self.norm2 = (nn.LayerNorm(spec.width, spec.epsilon) for _ in range(2))
        self.expand = nn.Linear(spec.width, 4 * spec.width)
        self.gelu = nn.GELU("tanh" if spec.kind == "gpt" else "none")
        self.contract = nn.Linear(4 * spec.width, spec.width)

    def forward(self, x: Tensor) -> Any:
        return self.spec.residuals(x, (self.norm1, self.attention), (self.norm2, self._feed_forward))

    def _feed_forward(self, x: Tensor) -> Any:
        return self.contract(self.gelu(self.expand(x)))


class Transformer(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.kind = spec.kind
        if spec.kind == "vit":
            self.patches = nn.Conv2d(3, spec.width, PATCH, stride=PATCH)
            self.class_token = nn.Embedding(1, spec.width)
        else:
            self.tokens = nn.Embedding(spec.vocabulary, spec.width)
        self.positions = nn.Embedding(spec.positions, spec.width)
        self.norm = nn.LayerNorm(spec.width, spec.epsilon)
        self.blocks = nn.Sequential(*(Block(spec) for _ in range(spec.layers)))
        if spec.kind == "bert":
            self.segments = nn.Embedding(transformer.BERT_SEGMENTS, spec.width)
            self.pooler = nn.Linear(spec.width, spec.width)
        if spec.kind != "gpt":
            self.head = nn.Linear(spec.width, spec.classes)
        for module in self.modules():
            if isinstance(module, (nn.Linear, nn.Embedding)):
                nn.init.normal_(module.weight, std=transformer.INITIAL_DEVIATION)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, inputs: Tensor) -> Any:
        if self.kind == "vit":
            x = self.patches(inputs).flatten(2).transpose(1, 2)
            x = torch.cat([self.class_token.weight.expand(len(x), 1, -1), x], dim=1)
        else:
            x = self.tokens(inputs)
        x = x + self.positions.weight[: x.size(1)]
        if self.kind == "bert":
            x = self.blocks(self.norm(x + self.segments.weight[0]))
            return self.head(self.pooler(x[:, 0]).tanh())
        x = self.norm(self.blocks(x))
        return functional.linear(x, self.tokens.weight) if self.kind == "gpt" else self.head(x[:, 0])


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten())


def build(batch_size: int, **shape: Any) -> Task:
    spec = Spec(**shape)
    model = Transformer(spec)
    adam = torch.optim.Adam(model.parameters(), transformer.LEARNING_RATE, eps=transformer.ADAM_EPSILON)
    return spec.task(model, batch_size, cross_entropy, adam)
