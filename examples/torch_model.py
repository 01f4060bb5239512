"""Your own PyTorch model: ampbench run examples/torch_model.py:build"""

import torch

from ampbench import Task


def build(batch_size: int, width: int = 256) -> Task:
    model = torch.nn.Sequential(
        torch.nn.Linear(64, width),
        torch.nn.GELU(),
        torch.nn.Linear(width, 10),
    )
    data = [(torch.randn(batch_size, 64), torch.randint(10, (batch_size,))) for _ in range(4)]
    return Task(model=model, data=data, loss=torch.nn.functional.cross_entropy)
