"""Splits a training step's memory by what it holds."""

from collections import Counter
from collections.abc import Iterable

from ampbench.protocols.auditable import Held, Tensor


def split_memory(held: Held) -> dict[str, int]:
    """A kept tensor with a weight's shape is taken for that weight or its cast copy, once a weight."""
    unclaimed = Counter(_key(weight) for weight in held.weights)
    activations = casts = 0
    for tensor in held.kept:
        if tensor.itemsize > 1 and unclaimed[_key(tensor)]:  # one byte is a mask
            unclaimed[_key(tensor)] -= 1
            casts += tensor.nbytes if tensor.itemsize < 4 else 0
        else:
            activations += tensor.nbytes
    return {
        "weights": _total(held.weights),
        "gradients": _total(held.trainable),
        "optimiser state": _total(held.optimiser),
        "activations": activations,
        "cast copies": casts,
    }


def _key(tensor: Tensor) -> tuple[int, ...]:
    return tuple(sorted(tensor.shape))  # it may be kept transposed


def _total(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
