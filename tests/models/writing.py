"""Targets whose code changes files as it is imported, built or run."""

import torch
from torch import nn

from ampbench import Task


def plain(batch_size):
    batch = torch.randn(batch_size, 16), torch.randint(4, (batch_size,))
    return Task(nn.Linear(16, 4), [batch], nn.functional.cross_entropy)


def saves(batch_size):
    task = plain(batch_size)
    torch.save(task.model.state_dict(), "best.pt")
    assert torch.load("best.pt").keys() == task.model.state_dict().keys()
    return task
