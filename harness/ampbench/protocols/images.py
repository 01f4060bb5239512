"""What an adapter needs to build its framework's own input pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

# Pixels are stored as bytes, and these bring them to about zero mean and unit deviation.
PIXEL_MEAN, PIXEL_DEVIATION = 114.0, 64.0
SMALLEST_CROP = 0.3  # of the shorter side


@dataclass(frozen=True)
class ImageSource:
    """A pipeline gives these files in order and without end, each cropped and flipped at random."""

    paths: Sequence[str]
    labels: Sequence[int]
    batch_size: int
    image_size: int
    workers: int  # that decode; with 0, the step's own thread does
    prefetch: int  # batches ahead, for each worker

    def batch_indices(self) -> Iterator[list[int]]:
        for first in count(0, self.batch_size):
            yield [index % len(self.paths) for index in range(first, first + self.batch_size)]


class Pipeline(NamedTuple):
    batches: Iterable[Any]
    decode: Callable[[str], object]  # one file alone, raising as the pipeline would
