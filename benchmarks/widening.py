"""What widened products save an audit: ResNet-50's forward and backward pass in 16 bits, with and without.

Usage: python benchmarks/widening.py     on an otherwise idle CPU that has no 16-bit instructions
"""

import time
from contextlib import nullcontext

import torch

from ampbench.analysis.estimate import geometric_mean
from ampbench.figures import ratio_with_interval
from ampbench.worker.frameworks.torch.widening import WidenedProducts
from ampbench_workloads.resnet import RESNET50
from ampbench_workloads.resnet.torch import build

PAIRS = 4
task = build(RESNET50.small.batch_size, **RESNET50.arguments, **RESNET50.small.shape)
images, labels = map(torch.as_tensor, task.data[0])


def seconds(dtype: torch.dtype, widened: bool) -> float:
    started = time.perf_counter()
    with WidenedProducts() if widened else nullcontext():
        with torch.autocast("cpu", dtype):
            loss = task.loss(task.model(images), labels)
        loss.backward()
    return time.perf_counter() - started


for dtype in (torch.float16, torch.bfloat16):
    _, *ratios = (seconds(dtype, False) / seconds(dtype, True) for _ in range(PAIRS + 1))
    print(f"{dtype}: {ratio_with_interval(geometric_mean(ratios))} as fast when widened")
