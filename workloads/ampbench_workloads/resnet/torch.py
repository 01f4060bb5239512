from collections import OrderedDict

import torch
from torch import Tensor, nn

from ampbench import Task
from ampbench_workloads import resnet
from ampbench_workloads.synthetic import image_batches


def conv_norm(spec: resnet.Conv, scale: float = 1.0, relu: bool = False) -> nn.Sequential:
    conv = nn.Conv2d(spec.inputs, spec.outputs, spec.kernel, spec.stride, spec.kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    norm = nn.BatchNorm2d(spec.outputs)
    nn.init.constant_(norm.weight, scale)
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv=conv, bn=norm)
    if relu:
        layers["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


class Residual(nn.Module):
    def __init__(self, spec: resnet.Block) -> None:
        super().__init__()
        *first, last = spec.branch
        self.branch = nn.Sequential(*(conv_norm(conv, relu=True) for conv in first), conv_norm(last, scale=0))
        self.shortcut = conv_norm(spec.shortcut) if spec.shortcut else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.branch(x)
        out += self.shortcut(x)
        return out.relu_()


def build(batch_size: int, depth: int, image_size: int, classes: int) -> Task:
    torch.backends.cudnn.benchmark = True  # as published benchmarks of such models have it
    blocks = resnet.blocks(depth)
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        stem=conv_norm(resnet.STEM, relu=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        **{block.name: Residual(block) for block in blocks},
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        head=nn.Linear(blocks[-1].branch[-1].outputs, classes),
    )
    return Task(nn.Sequential(layers), image_batches(batch_size, image_size, classes), nn.CrossEntropyLoss())
