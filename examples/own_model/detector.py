"""A torchvision detector, on images of different sizes."""

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

from ampbench import Task

SMALL = {
    "weights_backbone": None,
    "num_classes": 3,
    "min_size": 96,
    "max_size": 128,
    "box_batch_size_per_image": 16,
}


def images_and_targets(batch_size):
    images = [torch.rand(3, 96, 96 + 8 * row) for row in range(batch_size)]
    box = torch.tensor([[10.0, 10.0, 60.0, 70.0]])
    return images, [{"boxes": box, "labels": torch.tensor([1])} for _ in images]


def build(batch_size):
    model = fasterrcnn_mobilenet_v3_large_320_fpn(**SMALL)
    return Task(model, [images_and_targets(batch_size) for _ in range(2)])
