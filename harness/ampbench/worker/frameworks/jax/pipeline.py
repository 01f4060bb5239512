"""JAX has no input pipeline of its own, so threads decode with Pillow, which releases the GIL."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ampbench.protocols.auditable import Array
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.worker.data.images import augmented


def pipeline(source: ImageSource) -> Pipeline:
    def load(indices: list[int]) -> tuple[Array, Array]:
        images = np.stack([augmented(source.paths[index], source.image_size) for index in indices])
        return images, np.array([source.labels[index] for index in indices])

    def prefetched() -> Iterator[tuple[Array, Array]]:
        queue: deque[Future[tuple[Array, Array]]] = deque()
        with ThreadPoolExecutor(source.workers) as pool:
            for indices in source.batch_indices():
                queue.append(pool.submit(load, indices))
                if len(queue) > source.workers * source.prefetch:
                    yield queue.popleft().result()

    batches = prefetched() if source.workers else map(load, source.batch_indices())
    return Pipeline(batches, lambda path: augmented(path, source.image_size))
