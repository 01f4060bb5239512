"""Small models in which chosen layers cannot bear fp16."""

import torch
from torch import nn

from ampbench import Task

WIDTH = 16


class Overflowing(nn.Linear):
    def forward(self, x):
        return super().forward(x * 300).mul(3000).float() / 9e5


class Cancelling(nn.Linear):
    def forward(self, x):
        return super().forward(x + 500).float() - 500 * self.weight.sum(1)


class Backwards(nn.Linear):
    """Its forward pass is harmless, and its weight's gradient is a difference of two large ones."""

    def forward(self, x):
        large = nn.functional.linear(x + 300, self.weight - self.weight.detach()).float()
        return (
            large
            - 300 * (self.weight - self.weight.detach()).sum(1)
            + nn.functional.linear(x, self.weight.detach(), self.bias)
        )


class OwnMatmul(nn.Sequential):
    def forward(self, x):
        return super().forward((x + 500) @ torch.eye(WIDTH, device=x.device) - 500.0)


KINDS = {"o": Overflowing, "c": Cancelling, "b": Backwards, "-": nn.Linear}


def network(layout):
    """A block for each word, and a layer for each letter. With m, a block has a matmul of its own."""
    torch.manual_seed(0)
    blocks = [
        (OwnMatmul if word[0] == "m" else nn.Sequential)(
            *(KINDS[letter](WIDTH, WIDTH) for letter in word.lstrip("m"))
        )
        for word in layout.split("/")
    ]
    model = nn.Sequential()
    model.add_module("blocks", nn.Sequential(*blocks))
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)
    return model


def build(batch_size, layout="--/o-/--", scales="1;1;1;1"):
    model = network(layout)
    data = [
        (float(scale) * torch.randn(batch_size, WIDTH), torch.randn(batch_size, WIDTH))
        for scale in str(scales).split(";")
    ]
    return Task(model, data, nn.functional.mse_loss)
