"""Models that bf16 can bear, in which the layer `fragile` cannot bear a scaled format."""

from collections import OrderedDict

import torch
from torch import nn

from ampbench import Task

WIDTH = 64


class Spiked(nn.Module):
    """Every 16th channel is huge, and is given no weight. It sets the scale of those that matter."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("spikes", size * (torch.arange(WIDTH) % 16 == 0))
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.linear.weight.requires_grad_(False)[:, ::16] = 0

    def forward(self, x):
        return self.linear(x + self.spikes)


class Offset(nn.Module):
    """Its inputs lie round 20, where fp8 has steps of 2."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.linear.weight.data -= self.linear.weight.data.mean(1, keepdim=True)
        self.linear.requires_grad_(False)

    def forward(self, x):
        return self.linear(x + 20)


def build(batch_size, fault="none", size=1e7):
    torch.manual_seed(0)
    fragile = {"none": nn.Linear(WIDTH, WIDTH), "spike": Spiked(float(size)), "offset": Offset()}[fault]
    layers = OrderedDict(first=nn.Linear(WIDTH, WIDTH), gelu=nn.GELU(), second=nn.Linear(WIDTH, WIDTH))
    layers |= OrderedDict(norm=nn.LayerNorm(WIDTH), fragile=fragile, last=nn.Linear(WIDTH, WIDTH))
    data = [(torch.randn(batch_size, WIDTH), torch.randn(batch_size, WIDTH)) for _ in range(4)]
    return Task(nn.Sequential(layers), data, nn.functional.mse_loss)
