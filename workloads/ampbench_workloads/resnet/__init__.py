"""ResNet-18, and ResNet-50 v1.5: a bottleneck strides in its 3x3 convolution, not its first 1x1."""

from typing import NamedTuple

from ampbench import Size, Workload
from ampbench_workloads import in_every_framework

STEM_CHANNELS = 64
BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Conv(NamedTuple):
    """A convolution without bias, padded by `kernel // 2` on every side, followed by batch norm."""

    inputs: int
    outputs: int
    kernel: int
    stride: int


class Block(NamedTuple):
    name: str
    branch: tuple[Conv, ...]  # its last batch norm starts with a scale of zero
    shortcut: Conv | None


STEM = Conv(3, STEM_CHANNELS, 7, 2)


def blocks(depth: int) -> list[Block]:
    """The residual blocks, from which every framework builds the same network."""
    found, channels = [], STEM_CHANNELS
    for stage, count in enumerate(BLOCKS_PER_STAGE[depth]):
        width = STEM_CHANNELS * 2**stage
        for index in range(count):
            stride = 2 if stage and not index else 1
            branch: tuple[Conv, ...]
            if depth == 18:
                branch = (Conv(channels, width, 3, stride), Conv(width, width, 3, 1))
            else:
                branch = (
                    Conv(channels, width, 1, 1),
                    Conv(width, width, 3, stride),
                    Conv(width, 4 * width, 1, 1),
                )
            outputs = branch[-1].outputs
            shortcut = Conv(channels, outputs, 1, stride) if stride > 1 or outputs != channels else None
            found.append(Block(f"stage{stage + 1}_{index}", branch, shortcut))
            channels = outputs
    return found


def _resnet(summary: str, depth: int, standard_batch: int, small_batch: int) -> Workload:
    return Workload(
        summary=summary,
        builders=in_every_framework("resnet"),
        standard=Size(standard_batch, {"image_size": 224, "classes": 1000}),
        small=Size(small_batch, {"image_size": 64, "classes": 1000}),
        medium=Size(16, {"image_size": 128, "classes": 1000}),
        arguments={"depth": depth},
        takes_images=True,
        fresh=True,
    )


RESNET18 = _resnet("ResNet-18 image classifier", 18, standard_batch=128, small_batch=4)
RESNET50 = _resnet("ResNet-50 v1.5 image classifier", 50, standard_batch=64, small_batch=2)
