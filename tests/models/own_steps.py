"""Tasks that use the rest of a real loop."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ampbench import Task


def pairs(batch_size, count=4):
    inputs = torch.randn(count, batch_size, 16)
    return [(x, x[:, :4].argmax(1)) for x in inputs]


class WideHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes = nn.Linear(4, 1000, bias=False)

    def forward(self, embeddings, labels):
        with torch.autocast(embeddings.device.type, enabled=False):
            return cross_entropy(self.classes(embeddings.float()), labels)


def head_in_loss(batch_size):
    model, head = nn.Linear(16, 4), WideHead()
    return Task(model, pairs(batch_size), head, torch.optim.SGD([*model.parameters(), *head.parameters()], 1))


def diverges(batch_size, warm_up="attached"):
    model = nn.Sequential(nn.Linear(16, 512), nn.Linear(512, 512), nn.Linear(512, 512), nn.Linear(512, 4))
    optimizer = torch.optim.AdamW(model.parameters(), 0.0 if warm_up == "none" else 1.0)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 1e6))
    return Task(
        model, pairs(batch_size), cross_entropy, optimizer, scheduler=schedule if warm_up == "given" else None
    )


def local_class(batch_size):
    @dataclass
    class Example:
        inputs: torch.Tensor
        labels: torch.Tensor
        source: str

    data = [Example(*pair, "made up") for pair in pairs(batch_size)]
    return Task(
        nn.Linear(16, 4), data, step=lambda model, batch: cross_entropy(model(batch.inputs), batch.labels)
    )


def padded_text(batch_size):
    mask = torch.arange(8).expand(batch_size, -1) < 3
    data = [{"input_ids": torch.randint(9, mask.shape), "attention_mask": mask}]
    return Task(
        nn.Embedding(9, 4), data, step=lambda model, batch: model(batch["input_ids"]).sum(), accumulate=2
    )


def learnable(batch_size, kind="classes"):
    model, data = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)), pairs(batch_size, 40)
    if kind == "classes":
        return Task(model, data, cross_entropy)
    if kind == "metric":
        return Task(
            model,
            data,
            cross_entropy,
            held_out=pairs(64),
            metric=lambda out, y: 0.5 * (out.argmax(1) == y).float().mean(),
        )
    loader = torch.utils.data.DataLoader(torch.randn(320, 16), batch_size, shuffle=True)
    return Task(model, loader, step=lambda model, x: (model(x) - x[:, :4]).square().mean())


class TwoOutputs(nn.Linear):
    def forward(self, x):
        return super().forward(x), x


def misfit(batch_size):
    def own_loss(outputs, labels):
        return cross_entropy(outputs, labels)

    return Task(TwoOutputs(16, 4), pairs(batch_size), own_loss)
