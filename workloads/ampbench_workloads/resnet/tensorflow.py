from typing import Any

import keras
from keras import layers

from ampbench import Task
from ampbench_workloads import resnet
from ampbench_workloads.synthetic import image_batches


def conv_norm(x: Any, spec: resnet.Conv, name: str, scale: str = "ones") -> Any:
    _, outputs, kernel, stride = spec
    padding = "same"
    if stride > 1 and kernel > 1:  # "same" would pad the two sides differently
        x, padding = layers.ZeroPadding2D(kernel // 2, name=f"{name}.pad")(x), "valid"
    he = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    conv = layers.Conv2D(
        outputs, kernel, stride, padding, use_bias=False, kernel_initializer=he, name=f"{name}.conv"
    )
    norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer=scale, name=f"{name}.bn")
    return norm(conv(x))


def residual(x: Any, spec: resnet.Block) -> Any:
    *first, last = spec.branch
    out = x
    for index, conv in enumerate(first):
        name = f"{spec.name}.branch.{index}"
        out = layers.ReLU(name=f"{name}.relu")(conv_norm(out, conv, name))
    out = conv_norm(out, last, f"{spec.name}.branch.{len(first)}", scale="zeros")
    shortcut = conv_norm(x, spec.shortcut, f"{spec.name}.shortcut") if spec.shortcut else x
    return layers.ReLU(name=spec.name)(out + shortcut)


def build(batch_size: int, depth: int, image_size: int, classes: int) -> Task:
    images = keras.Input((image_size, image_size, 3))
    x = layers.ReLU(name="stem.relu")(conv_norm(images, resnet.STEM, "stem"))
    x = layers.MaxPool2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool.pad")(x))
    for block in resnet.blocks(depth):
        x = residual(x, block)
    logits = layers.Dense(classes, name="head")(layers.GlobalAveragePooling2D(name="pool")(x))
    data = image_batches(batch_size, image_size, classes, channels_last=True)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return Task(keras.Model(images, logits), data, loss)
