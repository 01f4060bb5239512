"""A small convnet: three 3x3 convolutions with batch norm, global average pooling and a linear head."""

from ampbench import Size, Workload
from ampbench_workloads import in_every_framework

# Each convolution's channels, as a multiple of `width`, and its stride.
LAYERS = ((1, 1), (2, 2), (4, 2))

CNN = Workload(
    summary="A small convnet that runs in seconds",
    builders=in_every_framework("cnn"),
    standard=Size(256, {"image_size": 64, "width": 64, "classes": 10}),
    small=Size(16, {"image_size": 16, "width": 16, "classes": 10}),
    takes_images=True,
    fresh=True,
)
