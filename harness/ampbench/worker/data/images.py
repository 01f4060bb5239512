"""Real images in place of a workload's random ones."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Array
from ampbench.protocols.framework import Adapter
from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN, SMALLEST_CROP, ImageSource, Pipeline
from ampbench.protocols.task import Task
from ampbench.worker.data.feed import Loading

CHANNELS_FIRST, CHANNELS_LAST = (2, 0, 1), (0, 1, 2)


class NamingLoader:
    """Frameworks do not say which file they could not decode, so the batch's files are tried one by one."""

    def __init__(self, source: ImageSource, pipeline: Pipeline) -> None:
        self._source, self._pipeline = source, pipeline
        self.loading = Loading(source.workers, source.workers * source.prefetch)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._pipeline.batches)
        for indices in self._source.batch_indices():
            try:
                batch = next(batches)
            except Exception:
                self._name_corrupt(indices)
                raise
            yield batch

    def _name_corrupt(self, indices: list[int]) -> None:
        for path in (self._source.paths[index] for index in indices):
            try:
                self._pipeline.decode(path)
            except Exception as error:
                cause = str(error).strip().rpartition("\n")[2][:150]
                raise TaskError(f"--data: {path} cannot be read as an image: {cause}") from None


class Images:
    """A dataset for any framework's loader. `crop` gives a random square of a file, as HWC at a size."""

    def __init__(self, source: ImageSource, crop: Callable[[str, int], Array], axes: tuple[int, ...]) -> None:
        # Arrays, since forked workers would copy a list of a million strings by counting its references.
        self._paths = np.array([path.encode(errors="surrogateescape") for path in source.paths])
        self.labels = np.array(source.labels)
        self._size, self._crop, self._axes = source.image_size, crop, axes

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        square = self._crop(self._paths[index].decode(errors="surrogateescape"), self._size)
        pixels = np.asarray(square, np.float32)[:, :: random.choice((1, -1))]
        return ((pixels - PIXEL_MEAN) / PIXEL_DEVIATION).transpose(self._axes), self.labels[index]


def with_images(task: Task, adapter: Adapter, listing: str, workers: int, prefetch: int) -> Task:
    """The batch and image sizes are those of the random batches that the images replace."""
    shape = next(iter(task.data))[0].shape
    if 3 not in (shape[1], shape[3]):
        raise TaskError(f"--data gives colour images, and the model takes inputs of shape {tuple(shape)}.")
    paths, labels = read_listing(listing)
    source = ImageSource(paths, labels, shape[0], shape[2], workers, prefetch)
    return replace(task, data=NamingLoader(source, adapter.pipeline(source)))


def read_listing(listing: str) -> tuple[list[str], list[int]]:
    paths, labels = json.loads(Path(listing).read_bytes())
    return paths, labels


def random_square(width: int, height: int) -> tuple[int, int, int]:
    """Gives its left, top and side."""
    side = max(1, round(min(width, height) * random.uniform(SMALLEST_CROP, 1)))
    return random.randint(0, width - side), random.randint(0, height - side), side


def pillow_crop(path: str, size: int) -> Any:
    from PIL import Image

    with Image.open(path) as opened:
        deep = opened.mode.startswith("I;16")  # converting 16 bits would clip the image to white
        shallow = Image.fromarray((np.asarray(opened) >> 8).astype(np.uint8)) if deep else opened
        image = shallow.convert("RGB")
    left, top, side = random_square(*image.size)
    return image.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
