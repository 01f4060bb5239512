from typing import Any

import mxnet as mx
from mxnet.gluon import HybridBlock, loss, nn

from ampbench import Task
from ampbench_workloads import resnet
from ampbench_workloads.synthetic import image_batches


class ConvNorm(HybridBlock):
    def __init__(self, spec: resnet.Conv, scale: str = "ones", relu: bool = False) -> None:
        super().__init__()
        self.relu = relu
        self.conv = nn.Conv2D(
            spec.outputs, spec.kernel, spec.stride, spec.kernel // 2, use_bias=False, in_channels=spec.inputs
        )
        self.bn = nn.BatchNorm(gamma_initializer=scale, in_channels=spec.outputs)

    def hybrid_forward(self, ops: Any, x: Any) -> Any:
        x = self.bn(self.conv(x))
        return ops.Activation(x, "relu") if self.relu else x


class Residual(HybridBlock):
    def __init__(self, spec: resnet.Block) -> None:
        super().__init__()
        *first, last = spec.branch
        self.branch = nn.HybridSequential()
        self.branch.add(*(ConvNorm(conv, relu=True) for conv in first), ConvNorm(last, scale="zeros"))
        self.shortcut = ConvNorm(spec.shortcut) if spec.shortcut else None

    def hybrid_forward(self, ops: Any, x: Any) -> Any:
        return ops.Activation(self.branch(x) + (self.shortcut(x) if self.shortcut else x), "relu")


def build(batch_size: int, depth: int, image_size: int, classes: int) -> Task:
    blocks = resnet.blocks(depth)
    layers = {
        "stem": ConvNorm(resnet.STEM, relu=True),
        "maxpool": nn.MaxPool2D(3, strides=2, padding=1),
        **{block.name: Residual(block) for block in blocks},
        "pool": nn.GlobalAvgPool2D(),
        "head": nn.Dense(classes, in_units=blocks[-1].branch[-1].outputs),
    }
    model = nn.HybridSequential()
    for name, layer in layers.items():
        model.register_child(layer, name)
    model.initialize(mx.init.Xavier("gaussian", "out", magnitude=2))
    return Task(model, image_batches(batch_size, image_size, classes), loss.SoftmaxCrossEntropyLoss())
