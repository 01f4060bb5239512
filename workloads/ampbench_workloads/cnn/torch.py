from collections import OrderedDict

import torch
from torch import nn

from ampbench import Task
from ampbench_workloads.cnn import LAYERS
from ampbench_workloads.synthetic import image_batches


def build(batch_size: int, image_size: int, width: int, classes: int) -> Task:
    torch.backends.cudnn.benchmark = True  # as published benchmarks of such models have it
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 3
    for index, (multiple, stride) in enumerate(LAYERS, start=1):
        layers[f"conv{index}"] = nn.Conv2d(channels, width * multiple, 3, stride, padding=1, bias=False)
        channels = width * multiple
        layers[f"bn{index}"] = nn.BatchNorm2d(channels)
        layers[f"relu{index}"] = nn.ReLU(inplace=True)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), head=nn.Linear(channels, classes))
    return Task(nn.Sequential(layers), image_batches(batch_size, image_size, classes), nn.CrossEntropyLoss())
