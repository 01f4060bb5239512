import keras

from ampbench import Task
from ampbench_workloads.cnn import LAYERS
from ampbench_workloads.synthetic import image_batches


def build(batch_size: int, image_size: int, width: int, classes: int) -> Task:
    layers = [keras.Input((image_size, image_size, 3))]
    for index, (multiple, stride) in enumerate(LAYERS, start=1):
        if stride > 1:  # "same" would pad one side only
            layers.append(keras.layers.ZeroPadding2D(1, name=f"pad{index}"))
        padding = "valid" if stride > 1 else "same"
        layers += [
            keras.layers.Conv2D(width * multiple, 3, stride, padding, use_bias=False, name=f"conv{index}"),
            keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"bn{index}"),
            keras.layers.ReLU(name=f"relu{index}"),
        ]
    layers += [keras.layers.GlobalAveragePooling2D(name="pool"), keras.layers.Dense(classes, name="head")]
    data = image_batches(batch_size, image_size, classes, channels_last=True)
    return Task(keras.Sequential(layers), data, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
