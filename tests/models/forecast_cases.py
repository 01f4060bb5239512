"""Models for a forecast, with sizes from which their arithmetic and memory can be worked out by hand."""

import torch
from torch import nn

from ampbench import Task


def huge(batch_size):
    """Its weights would take 64 GiB."""
    model = nn.Sequential(*(nn.Linear(2**14, 2**14, bias=False) for _ in range(64)))
    data = [(torch.randn(batch_size, 2**14), torch.randn(batch_size, 2**14))]
    return Task(model, data, nn.MSELoss())


def wide(batch_size):
    """Each sample takes megabytes."""
    model = nn.Sequential(nn.Linear(8, 2**20), nn.GELU(), nn.Linear(2**20, 8))
    return Task(model, [(torch.randn(batch_size, 8), torch.randn(batch_size, 8))], nn.MSELoss())


def square(batch_size):
    """At batch 64, an activation has a weight's shape."""
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 64))
    return Task(model, [(torch.randn(batch_size, 64), torch.randn(batch_size, 64))], nn.MSELoss())


class Choosy(nn.Linear):
    def forward(self, x):
        scores = super().forward(x)
        return scores[scores[:, 0] > scores[:, 0].median()].mean(0).expand_as(scores)


def choosy(batch_size):
    return Task(Choosy(8, 8), [(torch.randn(batch_size, 8), torch.randn(batch_size, 8))], nn.MSELoss())


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(16, 16, batch_first=True)
        self.attending = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)

    def forward(self, x):
        return self.attending(self.recurrent(x)[0])


def mixed(batch_size):
    return Task(Mixed(), [(torch.randn(batch_size, 50, 16), torch.randn(batch_size, 50, 16))], nn.MSELoss())


class NeedsValues(nn.Linear):
    def forward(self, x):
        return super().forward(x) * self.weight.detach().numpy().max()


def needs_values(batch_size):
    return Task(NeedsValues(8, 8), [(torch.randn(batch_size, 8), torch.randn(batch_size, 8))], nn.MSELoss())
