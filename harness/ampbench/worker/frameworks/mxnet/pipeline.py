"""Images through Gluon's DataLoader and MXNet's OpenCV decoder."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN, ImageSource, Pipeline
from ampbench.worker.data.images import random_square


def _decode(path: str) -> Any:
    image = mx.image.imdecode(Path(path).read_bytes())
    image.wait_to_read()  # or its error would surface in some later operator
    return image


class _Images:
    def __init__(self, source: ImageSource) -> None:
        self._source = source

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        source = self._source
        image = _decode(source.paths[index])
        left, top, side = random_square(image.shape[1], image.shape[0])
        crop = mx.image.fixed_crop(image, left, top, side, side, (source.image_size,) * 2, interp=1)
        pixels = crop.asnumpy().astype(np.float32)[:, :: random.choice((1, -1))].transpose(2, 0, 1)
        return (pixels - PIXEL_MEAN) / PIXEL_DEVIATION, np.float32(source.labels[index])


def pipeline(source: ImageSource) -> Pipeline:
    def batches() -> Iterator[Any]:
        yield from mx.gluon.data.DataLoader(
            _Images(source),
            batch_sampler=source.batch_indices(),
            num_workers=source.workers,
            prefetch=source.workers * source.prefetch,
        )

    return Pipeline(batches(), _decode)
