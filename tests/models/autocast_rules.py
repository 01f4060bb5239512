"""Small models whose verdict depends on which device's autocast rules they run under."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from ampbench import Task


def _task(model, batch_size, loss=functional.mse_loss, outputs=4):
    data = [(torch.randn(batch_size, 16), torch.rand(batch_size, outputs)) for _ in range(3)]
    return Task(model, data, loss)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def probabilities(batch_size):
    """CUDA's autocast bans the loss."""
    return _task(nn.Sequential(nn.Linear(16, 4), nn.Sigmoid()), batch_size, nn.BCELoss())


def long_sum(batch_size):
    """Overflows unless the sum is in fp32, as it is on CUDA."""
    total = Apply(lambda x: x.sigmoid().repeat(1, 50_000).sum(1, keepdim=True) / 1e5)
    return _task(nn.Sequential(nn.Linear(16, 4), total), batch_size, outputs=1)


def large_product(batch_size):
    """Overflows under either rules."""
    return _task(nn.Sequential(nn.Linear(16, 4), Apply(lambda x: x * 1e3 * 1e3 / 1e6)), batch_size)


def inverse(batch_size):
    """The CPU's autocast widens the matrix, and CUDA's does not."""
    invert = Apply(lambda x: torch.linalg.inv(x.view(-1, 2, 2) + 8 * torch.eye(2).to(x)).flatten(1))
    return _task(nn.Sequential(nn.Linear(16, 4), invert), batch_size)


class Guarded(nn.Linear):
    """Kept in fp32 in the way that a GPU's user writes it."""

    def forward(self, x):
        with torch.autocast("cuda", enabled=False):
            return super().forward(x.float() * 1e6) / 1e6


def guarded(batch_size):
    return _task(nn.Sequential(nn.Linear(16, 16), Guarded(16, 4)), batch_size)


class CompiledDifferently(nn.Linear):
    def forward(self, x):
        wrong = torch.compiler.is_compiling() and torch.is_autocast_enabled(x.device.type)
        return functional.dropout(super().forward(x), 0.5, self.training) * (2 if wrong else 1)


def miscompiled(batch_size):
    torch.compile = partial(torch.compile, backend="aot_eager")  # generating kernels would take a minute
    return _task(CompiledDifferently(16, 4), batch_size)
