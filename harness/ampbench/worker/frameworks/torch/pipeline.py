"""Images through a DataLoader and Pillow, as torchvision reads an ImageFolder."""

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.worker.data.images import augmented


class _Images(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, source: ImageSource) -> None:
        # Arrays, since forked workers would copy a list of a million strings by counting its references.
        self._paths = np.array([path.encode(errors="surrogateescape") for path in source.paths])
        self._labels, self._size = np.array(source.labels), source.image_size

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pixels = augmented(self._paths[index].decode(errors="surrogateescape"), self._size)
        return torch.from_numpy(pixels).permute(2, 0, 1), int(self._labels[index])


def pipeline(source: ImageSource, pinned: bool) -> Pipeline:
    loader = DataLoader(
        _Images(source),
        batch_sampler=source.batch_indices(),
        num_workers=source.workers,
        prefetch_factor=source.prefetch if source.workers else None,
        pin_memory=pinned,
    )
    return Pipeline(loader, lambda path: augmented(path, source.image_size))
