import difflib

import timm
import torch

from ampbench import Task
from ampbench.errors import TaskError
from ampbench_workloads.synthetic import BATCHES


def build(
    batch_size: int,
    name: str,
    image_size: int | None = None,
    classes: int | None = None,
    for_forecast: bool = False,
) -> Task:
    torch.backends.cudnn.benchmark = True  # as published benchmarks of such models have it
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        near = difflib.get_close_matches(architecture, timm.list_models())
        raise TaskError(
            f"timm has no model {architecture!r}." + (f" The nearest: {', '.join(near)}." if near else "")
        )
    config = timm.models.get_pretrained_cfg(name)
    # Only models that are built for one size take the argument.
    sized = {"img_size": image_size} if image_size and config and config.fixed_input_size else {}
    model = timm.create_model(name, pretrained=bool(tag) and not for_forecast, num_classes=classes, **sized)
    channels, *size = model.pretrained_cfg["input_size"]
    size = [image_size] * 2 if image_size else size
    outputs = model.num_classes or model.num_features  # a model without a head gives its features
    data = [
        (torch.randn(batch_size, channels, *size), torch.randint(outputs, (batch_size,)))
        for _ in range(BATCHES)
    ]
    return Task(model, data, torch.nn.CrossEntropyLoss())
