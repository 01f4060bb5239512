"""Splits a task's data: every other batch calibrates a quantiser, and the rest judge the result."""

import hashlib
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ampbench.messages.audits import DistinctInputs
from ampbench.protocols.auditable import Array, Batch
from ampbench.worker.data.nesting import arrays_in

ENOUGH_SAMPLES, FEWEST_BATCHES = 256, 4  # for both parts together
MOST_BYTES = 2**30


class Split(NamedTuple):
    calibration: list[Batch]
    judged: list[Batch]
    overlaps: bool  # the data is too little to keep the two apart


def split(
    batches: Iterable[Batch],
    others: Callable[[], Iterable[Batch]] = tuple,
    samples: int = ENOUGH_SAMPLES,
    pictures: int | None = None,
) -> Split:
    """The batches are on the host. `others` gives more, for data that has only one.

    A folder's `pictures` come round again in other crops, which would be on both sides. So it is read once.
    """
    distinct: dict[bytes, Batch] = {}
    _gather(batches, distinct, samples, pictures or math.inf)
    if len(distinct) == 1:
        _gather(others(), distinct, samples, pictures or math.inf)
    found = list(distinct.values())
    return Split(found[::2], found[1::2] or found, len(found) < 2 or _count(found) > (pictures or math.inf))


def _gather(batches: Iterable[Batch], distinct: dict[bytes, Batch], samples: int, pictures: float) -> None:
    """Until there are enough, or the data starts again."""
    size = 0
    for batch in batches:
        is_past_the_last_picture = len(distinct) > 1 and _count(distinct.values()) + batch.samples > pictures
        if (key := digest_of(batch)) in distinct or is_past_the_last_picture:
            return
        distinct[key] = batch
        size += sum(array.nbytes for array in arrays_in(batch[:2]))
        if (_count(distinct.values()) >= samples or size > MOST_BYTES) and len(distinct) >= FEWEST_BATCHES:
            return


def _count(batches: Iterable[Batch]) -> int:
    return sum(batch.samples for batch in batches)


def leading(batches: list[Batch], samples: int) -> list[Batch]:
    """Gives the first batches that hold so many samples, and at least two."""
    return batches[: max(math.ceil(samples / batches[0].samples), 2)]


def digest_of(batch: Batch) -> bytes:
    return _digest(arrays_in(batch[:2]))


def samples_in(batches: Iterable[Batch]) -> set[object]:
    """Gives a key for each different sample. If no input has a row for each, only batches are compared."""
    keys: set[object] = set()
    for batch in batches:
        if by_row := [array for array in arrays_in(batch[:2]) if array.shape[:1] == (batch.samples,)]:
            keys |= {_digest(rows) for rows in zip(*by_row, strict=True)}
        else:
            keys |= {(digest_of(batch), number) for number in range(batch.samples)}
    return keys


def distinct_inputs(batches: list[Batch], pictures: int | None = None) -> DistinctInputs:
    """Several crops of one of a folder's `pictures` count once."""
    count = len(samples_in(batches))
    if pictures:
        return DistinctInputs(min(count, pictures), "picture")
    return DistinctInputs(count, "text" if any(batch.tokens for batch in batches) else "input")


def _digest(arrays: Iterable[Array]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
