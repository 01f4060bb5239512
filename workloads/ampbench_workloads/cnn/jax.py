import jax
import optax
from flax import linen as nn

from ampbench import Task
from ampbench_workloads.cnn import LAYERS
from ampbench_workloads.synthetic import image_batches


class Cnn(nn.Module):
    width: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for index, (multiple, stride) in enumerate(LAYERS, start=1):
            x = nn.Conv(
                self.width * multiple, (3, 3), stride, padding=1, use_bias=False, name=f"conv{index}"
            )(x)
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9, name=f"bn{index}")(x))
        return nn.Dense(self.classes, name="head")(x.mean((1, 2)))


def build(batch_size: int, image_size: int, width: int, classes: int) -> Task:
    data = image_batches(batch_size, image_size, classes, channels_last=True)
    return Task(Cnn(width, classes), data, optax.softmax_cross_entropy_with_integer_labels)
