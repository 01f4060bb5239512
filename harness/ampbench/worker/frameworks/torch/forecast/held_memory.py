"""Follows the tensors that would be on the card: the parameters, and whatever meets them or comes of them."""

import math
import weakref
from typing import Any

from torch import Tensor, nn

BLOCK = 512  # CUDA's caching allocator rounds each size up to a multiple of this


def bytes_of(tensor: Tensor) -> int:
    """An expanded axis is stored, and read, once."""
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride or not size)
    return math.prod(sizes) * tensor.element_size()


def _outline(tensor: Tensor) -> tuple[int, ...]:
    """A gradient may be made transposed, or with more axes of one."""
    return tuple(sorted(size for size in tensor.shape if size > 1))


class HeldMemory:
    """It tells the bytes that are fixed from those that grow with the batch."""

    def __init__(self) -> None:
        self._grows: dict[int, bool] = {}  # by the id of each live storage
        self._held = [0, 0]  # fixed, and growing
        self._moments: set[tuple[int, int]] = set()
        self._weight_shapes: set[tuple[int, ...]] = set()

    def has(self, tensor: Tensor) -> bool:
        return id(tensor.untyped_storage()) in self._grows or isinstance(tensor, nn.Parameter)

    def grows(self, tensor: Tensor) -> bool:
        return self._grows.get(id(tensor.untyped_storage()), True)

    def has_a_weights_shape(self, tensor: Tensor) -> bool:
        return _outline(tensor) in self._weight_shapes

    def meet(self, tensor: Tensor) -> None:
        """A tensor that was made unseen may be a slice of a data set, so only its own part counts."""
        if is_a_weight := isinstance(tensor, nn.Parameter):
            self._weight_shapes.add(_outline(tensor))
        self._add(tensor.untyped_storage(), bytes_of(tensor), not is_a_weight and tensor.dim() > 0)

    def make(self, tensor: Tensor, grows: bool) -> None:
        self._add(storage := tensor.untyped_storage(), storage.nbytes(), grows)

    def forget_peaks(self) -> None:
        self._moments = {(self._held[0], self._held[1])}

    def peaks(self) -> list[tuple[int, int]]:
        """Gives the moments that no other exceeds in both kinds of bytes."""
        found: list[tuple[int, int]] = []
        for fixed, growing in sorted(self._moments, reverse=True):
            if not found or growing > found[-1][1]:
                found.append((fixed, growing))
        return found

    def _add(self, storage: Any, size: int, grows: bool) -> None:
        if id(storage) not in self._grows:
            size = math.ceil(size / BLOCK) * BLOCK
            self._grows[id(storage)] = grows
            self._held[grows] += size
            self._moments.add((self._held[0], self._held[1]))
            weakref.finalize(storage, self._free, id(storage), size).atexit = False

    def _free(self, key: int, size: int) -> None:
        self._held[self._grows.pop(key)] -= size
