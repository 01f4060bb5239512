"""The bandwidth between the host and a device, and between devices."""

from collections.abc import Callable

import numpy as np

from ampbench.protocols.auditable import Array
from ampbench.worker.experiments.pace import Repeated
from ampbench.worker.timing import TimedLoop

BLOCKS = 5
BLOCK_SECONDS = 0.04


def random_bytes(size: int) -> Array:
    return np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)


def copy_rates(copy: Callable[[], object], size: int) -> list[float]:
    """Gives the bytes a second of each block."""

    def step() -> int:
        copy()
        return size

    loop = TimedLoop(Repeated(step, lambda: None))
    loop.warm_up(BLOCK_SECONDS, BLOCK_SECONDS)
    return [block.samples / block.seconds for _ in range(BLOCKS) for block in loop.measure(0)]
