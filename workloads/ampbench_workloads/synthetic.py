"""Random batches, the same in every framework. Never zeros: hardware runs faster on those."""

import numpy as np
from numpy.typing import NDArray

BATCHES = 2
Batches = list[tuple[NDArray[np.generic], NDArray[np.generic]]]


def image_batches(batch_size: int, image_size: int, classes: int, channels_last: bool = False) -> Batches:
    generator = np.random.default_rng(0)
    batches: Batches = []
    for _ in range(BATCHES):
        images = generator.standard_normal((batch_size, 3, image_size, image_size), dtype=np.float32)
        if channels_last:
            images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        batches.append((images, generator.integers(classes, size=batch_size)))
    return batches


def token_batches(batch_size: int, length: int, vocabulary: int, classes: int | None) -> Batches:
    """The targets are a class for each sequence or, with no classes, each token's successor."""
    generator = np.random.default_rng(0)
    batches: Batches = []
    for _ in range(BATCHES):
        tokens = generator.integers(vocabulary, size=(batch_size, length + 1))
        targets = generator.integers(classes, size=batch_size) if classes else tokens[:, 1:].copy()
        batches.append((tokens[:, :-1].copy(), targets))
    return batches
