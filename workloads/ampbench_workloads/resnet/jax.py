from functools import partial

import jax
import optax
from flax import linen as nn

from ampbench import Task
from ampbench_workloads import resnet
from ampbench_workloads.synthetic import image_batches

HE = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
Conv = partial(nn.Conv, use_bias=False, kernel_init=HE)


class ConvNorm(nn.Module):
    spec: resnet.Conv
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        _, outputs, kernel, stride = self.spec
        x = Conv(outputs, (kernel, kernel), stride, kernel // 2, name="conv")(x)
        scale = nn.initializers.constant(self.scale)
        return nn.BatchNorm(not train, momentum=0.9, scale_init=scale, name="bn")(x)


class Residual(nn.Module):
    spec: resnet.Block

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        *first, last = self.spec.branch
        out = x
        for index, conv in enumerate(first):
            out = nn.relu(ConvNorm(conv, name=f"branch.{index}")(out, train))
        out = ConvNorm(last, scale=0.0, name=f"branch.{len(first)}")(out, train)
        shortcut = ConvNorm(self.spec.shortcut, name="shortcut")(x, train) if self.spec.shortcut else x
        return nn.relu(out + shortcut)


class ResNet(nn.Module):
    depth: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.relu(ConvNorm(resnet.STEM, name="stem")(x, train))
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for block in resnet.blocks(self.depth):
            x = Residual(block, name=block.name)(x, train)
        return nn.Dense(self.classes, name="head")(x.mean((1, 2)))


def build(batch_size: int, depth: int, image_size: int, classes: int) -> Task:
    data = image_batches(batch_size, image_size, classes, channels_last=True)
    return Task(ResNet(depth, classes), data, optax.softmax_cross_entropy_with_integer_labels)
