"""The `cnn` workload at its CPU size, as a plain training script."""

from itertools import cycle

import torch

from ampbench_workloads.cnn import CNN
from ampbench_workloads.cnn.torch import build

task = build(CNN.small.batch_size, **CNN.small.shape)
data = [tuple(map(torch.as_tensor, batch)) for batch in task.data]
optimizer = torch.optim.SGD(task.model.parameters(), lr=1e-3, momentum=0.9)
# When it runs alone, bare_loops.py supplies `paced`, which times the batches and pauses between blocks.
for images, labels in globals().get("paced", iter)(cycle(data)):
    optimizer.zero_grad()
    task.loss(task.model(images), labels).backward()
    optimizer.step()
