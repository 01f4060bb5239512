import mxnet as mx
from mxnet.gluon import loss, nn

from ampbench import Task
from ampbench_workloads.cnn import LAYERS
from ampbench_workloads.synthetic import image_batches


def build(batch_size: int, image_size: int, width: int, classes: int) -> Task:
    model, channels = nn.HybridSequential(), 3
    for index, (multiple, stride) in enumerate(LAYERS, start=1):
        conv = nn.Conv2D(width * multiple, 3, stride, padding=1, use_bias=False, in_channels=channels)
        channels = width * multiple
        model.register_child(conv, f"conv{index}")
        model.register_child(nn.BatchNorm(in_channels=channels), f"bn{index}")
        model.register_child(nn.Activation("relu"), f"relu{index}")
    model.register_child(nn.GlobalAvgPool2D(), "pool")
    model.register_child(nn.Dense(classes, in_units=channels), "head")
    model.initialize(mx.init.Xavier())
    return Task(model, image_batches(batch_size, image_size, classes), loss.SoftmaxCrossEntropyLoss())
